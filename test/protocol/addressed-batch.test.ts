import { decodeBatch, encodeAddressedBatch, isBatch, type AddressedHeader } from "../../adapters/protocol/batch";
import {
  decodeInterest,
  encodeInterest,
  isInterestMessage,
  type InterestMessage,
} from "../../adapters/protocol/interest";
import { decodePayload, jsonPayload } from "../../adapters/protocol/payload";
import { RecordEncoder, wholeNamespace } from "../../adapters/protocol/record";

const [SENDER, ADA, BOB] = ["0123456789ab", "aaaaaaaaaa01", "ffffffffff02"];
const LOG = { epoch: 1000, position: 2000, headBefore: () => 0 };

function build(header: Partial<AddressedHeader> = {}): Buffer {
  const encoder = new RecordEncoder();
  const records = ["a", "b"].map((name) =>
    encoder.encode({ ...wholeNamespace("/"), rooms: [name] }, jsonPayload(name, ""), 0, 7),
  );
  const receivers = [
    { id: ADA, applied: 3, previous: 1990 },
    { id: BOB, applied: 9, previous: 1500 },
  ];
  const numbers = { sequence: 2 ** 40, sequences: [2 ** 40, 2 ** 40 + 70_000], copies: [2, 300] };
  return encodeAddressedBatch(
    { sender: SENDER, emittedAt: 1e12, logHeader: undefined, catchUp: 0, receivers, ...numbers, ...header },
    records,
  );
}

function outcomeOf(read: () => unknown): string {
  try {
    read();
    return "accepted";
  } catch (error) {
    return error.code;
  }
}

describe("an addressed batch", () => {
  test.each([undefined, "failed"] as const)("keeps its records and their numbers (log: %s)", (logHeader) => {
    const batch = decodeBatch(build({ logHeader, catchUp: 4 }), ADA);
    expect(batch).toMatchObject({ sender: SENDER, sequence: 2 ** 40, emittedAt: 1e12, logHeader, catchUp: 4 });
    expect(batch.records.map((record) => decodePayload(record))).toEqual([["a"], ["b"]]);
    expect(batch.records).toMatchObject([
      { rooms: ["a"], key: 7, sequence: 2 ** 40, copies: 2 },
      { rooms: ["b"], key: 7, sequence: 2 ** 40 + 70_000, copies: 255 },
    ]);
  });

  test.each([
    [ADA, 3, 1990],
    [BOB, 9, 1500],
    [SENDER, 0, 1999],
  ])("tells the reader %s only what was promised to it", (reader, applied, previous) => {
    const batch = decodeBatch(build({ logHeader: LOG }), reader);
    expect(batch).toMatchObject({ applied, logHeader: { epoch: 1000, position: 2000, previous } });
    expect((batch.logHeader as typeof LOG).headBefore()).toBe(previous);
  });

  describe.each([
    ["unlogged", {}],
    ["logged", { logHeader: LOG }],
    ["a catch-up", { catchUp: 1 }],
  ])("that is %s", (_, header) => {
    const message = build(header);

    test("is refused when cut short anywhere", () => {
      const outcomes = Array.from(message.keys(), (length) =>
        outcomeOf(() => decodeBatch(message.subarray(0, length), ADA)),
      );
      expect(new Set(outcomes)).toEqual(new Set(["MALFORMED_MESSAGE"]));
    });

    test("is refused with any byte changed", () => {
      const outcomes = new Set<string>();
      for (const at of message.keys()) {
        for (const bits of [1, 2, 3, 4, 8, 16, 32, 64, 128, 255]) {
          const damaged = Buffer.from(message);
          damaged[at] ^= bits;
          outcomes.add(isBatch(damaged) ? outcomeOf(() => decodeBatch(damaged, ADA)) : "no batch");
        }
      }
      expect(outcomes).toEqual(new Set(["no batch", "UNSUPPORTED_VERSION", "MALFORMED_MESSAGE"]));
    });
  });
});

describe("an announcement", () => {
  const shared = { from: ADA, change: 2, added: [[-5, 7, 2, 1.5]], boundAt: { 7: 1 }, samples: [["room", 7]] };
  const change = { type: "change", ...shared, removed: [9] };
  const snapshot = { type: "snapshot", ...shared, known: [9], asked: 1, at: 2 };
  const MESSAGES = [
    change,
    snapshot,
    { type: "ask", from: ADA, at: 1, applied: 0 },
    { type: "ping", from: ADA, at: 1 },
    { type: "pong", from: ADA, asked: 1, at: 2 },
    { type: "sync", from: ADA, change: 2 },
    { type: "marker", from: ADA, number: 1 },
  ];
  const encode = (message: unknown) => encodeInterest(message as InterestMessage);
  const read = (message: unknown) => outcomeOf(() => decodeInterest(encode(message)));

  test.each(MESSAGES)("of type $type comes back as it was, and is no batch", (message) => {
    const bytes = encode(message);
    expect([decodeInterest(bytes), isInterestMessage(bytes), isBatch(bytes)]).toEqual([message, true, false]);
  });

  test.each(MESSAGES)("of type $type is refused without any one of its fields", (message) => {
    expect(
      Object.keys(message).filter((field) => read({ ...message, [field]: undefined }) !== "MALFORMED_MESSAGE"),
    ).toEqual([]);
  });

  test("is refused when cut short, or of another version", () => {
    const bytes = encode(change);
    for (let length = 2; length < bytes.length; length++) {
      expect(outcomeOf(() => decodeInterest(bytes.subarray(0, length)))).toBe("MALFORMED_MESSAGE");
    }
    bytes[1] = 2;
    expect(outcomeOf(() => decodeInterest(bytes))).toBe("UNSUPPORTED_VERSION");
  });

  test("is refused with a field of the wrong kind", () => {
    const fields = [{ type: "constructor" }, { from: "ada" }, { change: "2" }, { added: {} }];
    const messages = [null, 5, [], ...fields.map((field) => ({ ...change, ...field }))];
    expect(messages.filter((message) => read(message) !== "MALFORMED_MESSAGE")).toEqual([]);
  });

  test("is refused with a list entry of the wrong kind", () => {
    const fields = [{ added: [null] }, { added: [[1, 7]] }, { samples: [5] }, { removed: ["9"] }];
    expect(fields.filter((field) => read({ ...change, ...field }) !== "MALFORMED_MESSAGE")).toEqual([]);
  });
});
