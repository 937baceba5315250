// What every command has to say. A finding's `id` decides which further fields it has.
import type { Hang } from "./hang.js";
import type { Ledger, Site, Tensor } from "./ledger.js";
import type { Planned } from "./plan.js";

/** Why a program failed. `run`, `explain` and `doctor` share these. */
export type CauseId =
  | "link-error"
  | "compile-error"
  | "launch-config"
  | "launch-timeout"
  | "graph-capture"
  | "operation-unsupported"
  | "device-ordinal"
  | "device-mismatch"
  | "device-busy"
  | "fork-after-init"
  | "opencl-out-of-resources"
  | "opencl-no-platform"
  | "nccl-failure"
  | "rank-failed"
  | "peer-access"
  | "no-gpu"
  | "driver-too-old"
  | "driver-mismatch"
  | "driver-missing"
  | "smi-not-on-path"
  | "container-no-gpu"
  | "device-permission"
  | "hardware-fault"
  | "assert-label-range"
  | "assert-index-range"
  | "assert-probability-range"
  | "assert-unknown"
  | "illegal-access"
  | "not-a-number"
  | "device-function-pointer"
  | "none"
  | "library-missing"
  | "library-version-mismatch"
  | "library-failed"
  | "computation-failed"
  | "cpu-only-build"
  | "gpu-unused"
  | "arch-unsupported"
  | "oom-host"
  | "oom-kv-cache"
  | "library-init-no-memory"
  | "oom-capacity"
  | "oom-fragmentation"
  | "oom-other-process"
  | "oom-huge-request";

/** A buffer inside a function that JAX compiled. `bytes` is for one device. */
export type JitTensor = Tensor & {
  kind: "argument" | "output" | "temporary";
  /** Such as "dot_general". */
  operation: string | null;
  pass: "forward" | "backward" | null;
  /** In its pytree, such as "params['w']". */
  path: string | null;
  donated?: true;
  paddingBytes?: number;
};

/** A compiled function, its largest buffers at its peak, and the changes that would shrink it. */
type InsideJit = { function: string; buffers: JitTensor[]; levers: Lever[] };

type Failure = {
  id: CauseId | "oom-leak" | "oom-held" | "oom";
  /** `oom-leak`: memory grew until it ran out. `oom-held`: what the step has no use for took its room. */
  cause?: CauseId | "oom-leak" | "oom-held";
  /** For those two, the variable that keeps the memory alive. */
  holder?: string;
  /** The limit that was hit. `pool` is a limit of the pool's own whose size was not recorded. */
  limit?: { kind: "card" | "capacity" | "fraction" | "pool" | "host"; bytes: number | null };
  /** From a recording that ran out of memory: the ledger at the failing request. */
  ledger?: Ledger;
  /** The tensor that could not be made. Its `bytes` is 0 where the size is unknown, as for a context or a launch. */
  request?: Tensor;
  /** Under OpenCL, the kernel whose launch failed. */
  kernel?: string;
} & Partial<Planned & InsideJit>;

type Leak = {
  id: "leak" | "driver-leak" | "host-growth";
  /** What keeps the memory alive, such as "meter.values". */
  holder?: string;
  bytesPerStep?: number;
  /** Until the card is full. */
  secondsUntilFull?: number;
  stepsUntilFull?: number;
};

type Fault = {
  id: "fault";
  cause?: CauseId;
  kernel?: string;
  /** False where only `candidates` are known. */
  exact: boolean;
  candidates?: { kernel: string; site: Site | null }[];
  /** The operator that launched the kernel, such as "aten::nll_loss_forward". */
  operator?: string;
  /** Counted from 1 by optimizer steps. */
  step?: number;
  /** "default", or the stream's handle in hexadecimal. */
  stream?: string;
  /** The whole stack at launch, outermost first. */
  stack?: Site[];
  /** In a backward pass, the line of the forward operator. */
  forwardSite?: Site;
  /** The line at which the error came out. */
  blamedSite?: Site;
};

type OutOfBounds = {
  id: "out-of-bounds";
  kernel: string;
  /** Whether the launch is known. */
  exact: boolean;
  /** Its name, under OpenCL. */
  argument: string | null;
  /** Counted from 0. Under CUDA it is null where several could be the one, or none leads to the memory. */
  argumentIndex: number | null;
  /** How far outside its buffer the access was. After a fault at a fence it is a lower bound. */
  bytesBefore?: number;
  bytesPast?: number;
  /** The line that made the buffer. */
  bufferSite?: Site;
  /** Under CUDA: the tensor that was overrun, or all that could be the one. */
  tensors?: (Tensor & { argumentIndex: number | null; freedSite?: Site })[];
  access?: "read" | "write";
  /** The library of NVIDIA's that the kernel belongs to. The access may then be harmless. */
  library?: string;
} & Pick<Fault, "operator" | "step" | "stream" | "stack" | "forwardSite" | "blamedSite">;

type FailedCall = { id: "opencl-error"; kernel?: string };

type Rescue = { id: "rescue" | "rescue-weights"; file?: string };

type Advice = {
  id:
    | "no-grad"
    | "held-tensor"
    | "gather-on-host"
    | "expandable-segments"
    | "preallocation"
    | "stray-context"
    | "bucket-view"
    | "shard-optimizer"
    | "shard-layers"
    | "jit-autotuning"
    | "lean"
    | "kept-by-history"
    | "kept-by-earlier-error";
  /** What following it would take off the peak. */
  savesBytes?: number;
  holder?: string;
  bytesPerStep?: number;
};

/** The largest KV cache of a run. */
type KvCache = {
  id: "kv-cache";
  /** For one sequence, in all layers. */
  bytesPerToken: number;
  /** In each sequence. For a static cache, those that it has room for. */
  tokens: number;
  /** Each beam counts as one. */
  sequences: number;
  /** Estimates of what fits with nothing else changed: sequences, tokens with more generated, and tokens of prompt. */
  largestBatch?: number;
  longestContext?: number;
  longestPrompt?: number;
};

export type Lever = { id: string; savesBytes: number; fix: string };
export type Batch = { size: number | null; fits: number | null; factor: number; capacityBytes: number };

/** What the peak is made of, what would shrink it, and the batch that would fit. */
type Peak = {
  id: "peak";
  roles: { role: string; bytes: number }[];
  modules: { module: string; bytes: number }[];
  levers: Lever[];
  batch?: Batch;
};

type Jit =
  | ({ id: "jit-peak"; needBytes: number } & InsideJit)
  | { id: "recompiled"; function: string; compilations: number; argument?: string };

type Plan = { id: "plan" } & Planned;

type AboutMemory =
  "steady" | "outlier-step" | "undecided" | "oom-survived" | "not-released" | "unguarded" | "guarded" | "kept-unknown";
type AboutTheRun =
  | "run-failed"
  | "run-unfinished"
  | "still-running"
  | "pause"
  | "fault-unplaced"
  | "no-gpu-process"
  | "capacity"
  | "spilled"
  | "spill-stopped";
type AboutTheFile =
  | "recording-truncated"
  | "ranks-missing"
  | "probe-off"
  | "events-lost"
  | "processes-dropped"
  | "coarser-report"
  | "no-driver-reading"
  | "totals-differ"
  | "no-probe"
  | "snapshot-limits"
  | "profile-limits"
  | "not-written"
  | "previous-kept"
  | "output-renamed";
type AboutAnAnswer =
  | "max-peak"
  | "over-baseline"
  | "one-moment"
  | "resolved"
  | "diff-limits"
  | "fit"
  | "fit-basis"
  | "fit-leak"
  | "fit-partial"
  | "plan-basis";
type AboutDevices =
  | "orphan"
  | "zombie"
  | "stopped"
  | "idle-holder"
  | "supervised"
  | "hidden-processes"
  | "exited-process"
  | "unattributed-memory"
  | "nothing-held"
  | "no-devices"
  | "device-problem"
  | "driver-problem"
  | "exporter-down";

type Member =
  | Failure
  | Leak
  | Fault
  | Hang
  | OutOfBounds
  | FailedCall
  | Rescue
  | Advice
  | KvCache
  | Peak
  | Jit
  | Plan
  | { id: PlainId };

type KeysOf<T> = T extends unknown ? keyof T : never;
/** Another member's field may be read, and is undefined. */
type Exclusive<T, All = T> = T extends unknown ? T & { [Key in Exclude<KeysOf<All>, keyof T>]?: undefined } : never;

/** Faults, fatal OOMs and leaks that are shown to be unwanted are errors. A healthy run or a harmless log has none. */
export type Finding<Fix = string> = Exclusive<Member> & {
  severity: "error" | "warning" | "note";
  title: string;
  evidence: string[];
  fixes: Fix[];
  pid?: number;
  /** The process's own number for the device. */
  device?: number;
  site?: Site;
};

export type FindingId = Member["id"];
/** The findings that have no fields of their own. */
export type PlainId = AboutMemory | AboutTheRun | AboutTheFile | AboutAnAnswer | AboutDevices;
