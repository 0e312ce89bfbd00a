// A stock client that prints what it is sent: ORIGIN=http://127.0.0.1:3000 node client.mjs
import { io } from "socket.io-client";
import { affinityPath } from "socket.io-warren/routing-key";

const socket = io(process.env.ORIGIN, { path: affinityPath("acme"), auth: { tenant: "acme" } });
socket.on("connect", () => socket.recovered || loadState());
socket.on("warren:gap", loadState);
socket.on("message", ({ text }) => console.log(text));
socket.on("tick", (n) => n === 10_000 && console.log("Last tick"));

function loadState() {
  console.log("Loading the state from the backend");
}
