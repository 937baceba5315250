// The recording's format: the reader's copy of probe/core/format.h. docs/recording.md describes it.
import * as v from "valibot";

export const FORMAT_VERSION = 1;
export const EVENT_BYTES = 32;
export const CHUNK_BYTES = 2 ** 20;
/** The probe may still be writing to this many of a stream's newest chunks. */
export const OPEN_CHUNKS = 4;
export const CPU = 255;

export const Tag = {
  poolAlloc: 1,
  poolFree: 2,
  saved: 3,
  role: 4,
  step: 5,
  backwardStart: 6,
  backwardEnd: 7,
  driverAlloc: 8,
  driverFree: 9,
  backs: 10,
  bind: 11,
  apiAlloc: 12,
  apiFree: 13,
  map: 14,
  unmap: 15,
  reading: 16,
  teardown: 17,
  contextGone: 18,
  end: 19,
  note: 20,
  contextCost: 21,
  /** Written by vramscope, not the probe: `size` events are lost here. */
  gap: 22,
  /** Written by vramscope: all before this is folded. */
  folded: 23,
  /** Written by vramscope: the request at `address` is a segment of the pool `detail`. */
  segment: 24,
} as const;

/** The detail of `apiAlloc` and `apiFree`. */
export const Memory = { device: 0, physical: 1, streamOrdered: 2, pinned: 3, managed: 4 } as const;

/** By the detail of a pool's event. A sampled pool's addresses are only keys, and its stacks are the agent's own. */
export const POOLS: { owner: string; workspace?: true; sampled?: true; estimate?: true }[] = [
  { owner: "torch" },
  { owner: "torch", workspace: true },
  { owner: "cupy" },
  { owner: "xla", sampled: true },
  { owner: "xla", sampled: true, estimate: true },
  { owner: "tensorflow", sampled: true, estimate: true },
];

/** One event. A reader is handed the same object each time. */
export type RawEvent = {
  tag: number;
  device: number;
  detail: number;
  stack: number;
  nanoseconds: number;
  address: number;
  size: number;
};

/** What `address` and `size` read as where the probe had no figure. */
export const UNKNOWN = 2 ** 64;

export function encodeEvents(events: Partial<RawEvent>[]): Uint8Array {
  const words = new Uint32Array(events.length * 8);
  const put = (at: number, value: number) => {
    words[at] = value === UNKNOWN ? -1 : value % 2 ** 32;
    words[at + 1] = value === UNKNOWN ? -1 : value / 2 ** 32;
  };
  events.forEach(({ tag = 0, device = 0, detail = 0, stack = 0, nanoseconds = 0, address = 0, size = 0 }, index) => {
    words[8 * index] = tag | (device << 8) | (detail << 16);
    words[8 * index + 1] = stack;
    put(8 * index + 2, nanoseconds);
    put(8 * index + 4, address);
    put(8 * index + 6, size);
  });
  return new Uint8Array(words.buffer);
}

/** Calls `visit` for each finished event, with its index among all records, finished or not. */
export function forEachEvent(chunks: Uint8Array[], visit: (event: RawEvent, index: number) => void): void {
  const event: RawEvent = { tag: 0, device: 0, detail: 0, stack: 0, nanoseconds: 0.5, address: 0.5, size: 0.5 };
  let index = 0;
  for (const chunk of chunks) {
    const aligned = chunk.byteOffset % 4 ? Uint8Array.from(chunk) : chunk;
    const words = new Uint32Array(aligned.buffer, aligned.byteOffset, Math.floor(aligned.length / EVENT_BYTES) * 8);
    for (let at = 0; at < words.length; at += 8, index++) {
      const head = words[at];
      if ((event.tag = head & 255) === 0) continue;
      event.device = (head >>> 8) & 255;
      event.detail = head >>> 16;
      event.stack = words[at + 1];
      event.nanoseconds = words[at + 2] + words[at + 3] * 2 ** 32;
      event.address = words[at + 4] + words[at + 5] * 2 ** 32;
      event.size = words[at + 6] + words[at + 7] * 2 ** 32;
      visit(event, index);
    }
  }
}

export const Manifest = v.object({
  command: v.array(v.string()),
  /** Second 0, by the wall clock in microseconds, and by the clock of the events. */
  startedAt: v.number(),
  startNanoseconds: v.number(),
  exit: v.nullable(
    v.object({ code: v.nullable(v.number()), signal: v.nullable(v.string()), hostOomKill: v.boolean() }),
  ),
  switchedOff: v.optional(v.array(v.object({ pid: v.number(), reason: v.string() })), []),
  /** Processes that were alive when the command ended, such as a job that a script put in the background. */
  stillRunning: v.optional(v.array(v.number())),
  /** Processes for which the driver began a core dump, under --rescue-weights. */
  dumped: v.optional(v.array(v.number())),
  /** What the runner found out about why nothing was recorded. */
  whyEmpty: v.optional(v.object({ evidence: v.array(v.string()), fixes: v.array(v.string()) })),
});
export type Manifest = v.InferOutput<typeof Manifest>;

const NativeFrame = v.object({
  function: v.nullable(v.string()),
  file: v.nullable(v.string()),
  line: v.nullable(v.number()),
});
export type NativeFrame = v.InferOutput<typeof NativeFrame>;

/** What was looked up on the machine that ran the program, so that the recording never consults a disk again. */
export const Lookups = v.object({
  /** By "object:offset": the frames there, inlined ones included, outermost first. */
  frames: v.record(v.string(), v.array(NativeFrame)),
  /** By "line:file". */
  sources: v.record(v.string(), v.string()),
  /** By mangled name. */
  kernels: v.record(v.string(), v.string()),
  kernelLog: v.array(v.string()),
});
export type Lookups = v.InferOutput<typeof Lookups>;

export const noLookups = (): Lookups => ({ frames: {}, sources: {}, kernels: {}, kernelLog: [] });

/** One process's part of a recording. */
export type RawStream = { definitions: string; lookups: Lookups; chunks: Uint8Array[] };

export type RawRun = { manifest: Manifest; streams: RawStream[]; cut: boolean };
