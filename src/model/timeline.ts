// The one model that every source fills and every analysis reads.
//
// Time is counted in ticks: one tick is one event. A block is alive from tick `born` up to, and not including,
// tick `died`, so "at tick t" means "just after event t".

import type { FaultEvidence } from "./fault.js";
import type { Guard } from "./guard.js";
import type { Jit } from "./jit.js";
import type { Phases } from "./phases.js";
import type { Progress } from "./progress.js";
import type { Stacks } from "./stacks.js";
import type { Times } from "./times.js";

/** `died` of a block that was never freed. */
export const NEVER = 0xffffffff;

/** NVIDIA's driver maps video memory in pages of this size. */
export const DRIVER_PAGE = 2 * 2 ** 20;

/**
 * A family of blocks.
 * - `driver`: what the driver allocated. Kind "backing" holds `api` blocks; the other kinds are ledger rows.
 * - `api`: what CUDA or OpenCL calls asked for. Kind "segment" holds its owner's `pool` blocks; the others are rows.
 * - `pool`: what a framework handed out, of kind "live".
 * - `apart`: pinned and managed memory, outside the driver's figure. Kind "spilled" is the twin of an `api` block that
 *   `--spill` put on the host.
 */
export type Layer = { floor: "driver" | "api" | "pool" | "apart"; kind: string; owner: string; estimate?: true };

/** `bytes` is what its elements take. A pool's block may be larger. */
export type Shape = { dtype: string; sizes: number[]; bytes: number };

export const isSpilled = ({ kind }: { kind: string }): boolean => kind === "spilled";

/** One entry a block in each column, in order of birth. */
export type Blocks = {
  count: number;
  layer: Uint16Array;
  /** `Device.index` */
  device: Uint8Array;
  /** Exact below 2^53, which holds every address that a driver gives. 0 where unknown. */
  address: Float64Array;
  /** This and the stacks are only as wide as their values need, so `TimelineBuilder` alone writes them. */
  size: Readonly<Float32Array | Float64Array>;
  /** Where it was made and freed: ids in `Timeline.stacks`, 0 where unknown. */
  stack: Readonly<Uint16Array | Uint32Array>;
  freeStack: Readonly<Uint16Array | Uint32Array>;
  role: Uint8Array;
  /** For parameters and what belongs to them, the module that owns it: an index into `Stacks.modules`, or 0. */
  module: Uint16Array | Uint32Array;
  /** Indices into `Timeline.shapes`, or 0: as it was allocated, before any view, and as the program was seen to hold it. */
  shape: Uint16Array;
  heldShape: Uint16Array;
  born: Uint32Array;
  died: Uint32Array;
};

export type Device = {
  index: number;
  api: "cuda" | "opencl" | "cpu" | "tpu";
  name: string | null;
  uuid: string | null;
  /** The card's size as the program saw it. Where `--capacity` made it smaller, `realBytes` is the card's own. */
  totalBytes: number | null;
  realBytes?: number;
  /** What `--capacity` asked for, which may be more than the card has. */
  askedBytes?: number;
  /** CUDA's compute capability, such as 8.6. */
  capability?: number;
};

/** What NVML said. It holds from `tick` to `until` (exclusive), the span in which the driver's blocks stood still. */
export type Reading = { device: number; tick: number; until: number; processBytes: number };

/** A request that failed. Whether the program survived it shows in `Timeline.exception` and `Run.exit`. */
export type OutOfMemory = {
  tick: number;
  device: number;
  owner: string;
  /** 0 where the size was not given. */
  bytes: number;
  shape?: Shape;
  stack: number;
  cardFreeBytes: number | null;
  /** The other processes on the card. */
  others: { pid: number; bytes: number }[];
  /** How many more NVML listed that can't be told from this one, as in a container. They are not among `others`. */
  unidentified?: number;
};

/** Something that the agent inside the process said, as JSON. Validate `data` before use: files come from anywhere. */
export type Note = { tick: number; topic: string; data: unknown };

/** A claim that a source can't support; analyses say so instead of guessing. */
export type Lack = "driver" | "history" | "time" | "addresses" | "roles" | "streams" | "requested-sizes";

/** One process. */
export type Timeline = {
  pid: number | null;
  host: string | null;
  rank: number | null;
  command: string[];
  /** The variables that steer allocators and devices, such as PYTORCH_CUDA_ALLOC_CONF. */
  environment: Record<string, string>;
  /** Absent where the process was killed before the agent could say. */
  torchVersion?: string;
  lacks: Lack[];
  devices: Device[];
  layers: Layer[];
  stacks: Stacks;
  /** Entry 0 is absent, and others may be. */
  shapes: (Shape | undefined)[];
  blocks: Blocks;
  /** PyTorch's segments that a pluggable allocator made, for a `MemPool`. */
  pluggedSegments?: Set<number>;
  /** By tick: block index + 1 for a birth, minus that for a death, 0 for anything else. */
  events: Int32Array;
  /** By tick: seconds since the run began. */
  seconds: Times;
  /** Blocks born before this tick are the starting state: they were there when the recording began. */
  startTick: number;
  /** Before the interpreter and the context are torn down, else the last tick. */
  endTick: number;
  /**
   * Before this tick a long run's detail is folded away: only blocks that were alive at the peak, or that outlived
   * the folded part, remain. `steps[].liveBytes` and `foldedLines` still tell of it. 0 where nothing is folded.
   */
  foldedTick: number;
  /** The most that the line of each stack held in the folded part. */
  foldedLines: { device: number; stack: number; bytes: number }[];
  /** The end of each optimizer step. A folded run keeps only some: `number` counts them all, from 1. */
  steps: { tick: number; number: number; liveBytes?: number }[];
  /** Backward passes; `end` is NEVER for one that never returned. */
  backwards: { start: number; end: number }[];
  phases: Phases;
  readings: Reading[];
  ooms: OutOfMemory[];
  fault: FaultEvidence | null;
  /** Only for a CUDA process under --guard, whose pools hold other memory than they would without it. */
  guard?: Guard;
  /** Of a rank, or of a process that has stood still. */
  progress?: Progress;
  /** The uncaught exception that ended it, as Python prints it. */
  exception: { type: string; text: string } | null;
  notes: Note[];
  jit?: Jit;
  /** By block: the `id()` of a JAX array, by which holders name it, as its address is not known. */
  arrayIds?: Map<number, number>;
};
