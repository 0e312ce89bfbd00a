// An existing Socket.IO application. It is the same before and after the move.
export function serveChat(io) {
  io.on("connection", (socket) => {
    socket.on("join", async (room, ack) => {
      await socket.join(room);
      const members = await io.in(room).fetchSockets();
      ack?.(members.length);
    });
    socket.on("say", (room, text) => socket.to(room).emit("said", text));
  });
}
