import { WebSocketServer, type ServerOptions } from "ws";

/** Clients cut a message into fragments of 4 KiB at least, and browsers into much larger ones. */
const SMALLEST_FRAGMENT_BYTES = 2048;

/** ws keeps an object for each fragment. With its own limit, 100 KB of tiny ones would take over a megabyte of heap. */
export class FrugalWebSocketServer extends WebSocketServer {
  constructor(options: ServerOptions & { maxPayload: number }) {
    super({ ...options, maxFragments: Math.ceil(options.maxPayload / SMALLEST_FRAGMENT_BYTES) });
  }
}
