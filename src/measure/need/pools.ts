// How small each framework's pool can be made.
import { growsByNeed, isTensor, PREALLOCATING, TORCH } from "../../model/frameworks.js";
import type { Frame } from "../../model/stacks.js";
import type { Device, Layer, Timeline } from "../../model/timeline.js";
import { allocConfOf, roundUp } from "../../util/alloc-conf.js";
import { MIB } from "../../util/size.js";
import { blocksWhere, mostHeld } from "../ledger/level.js";
import { EXPANDABLE_SEGMENTS, edited } from "../replay/edits.js";
import { GRAIN, searchLimits } from "../replay/limits.js";
import { replay } from "../replay/replay.js";
import { allRequestsOf, type Requests } from "../replay/requests.js";
import { stacksWith } from "../replay/scratch.js";

export type PoolNeed = {
  owner: string;
  live: number;
  recorded: number | null;
  tight: number;
  safe: number;
  /** What it takes with no limit; null for a pool that takes a share of any card. */
  unlimited: number | null;
  /** How far past its limit the pool can go. */
  overshoot: number;
  /** What it holds at the end, once its cache is given back. */
  resting: number;
  /** Of PyTorch's: streams that were inferred, why `safe` is what was recorded, and `tight` with expandable segments. */
  streams?: number;
  doubt?: "late-start" | "streams" | "mismatch";
  expandable?: number;
};

/** Replays that scatter the segments' addresses, beside the one that follows the recording. */
const OTHER_ORDERS = [1, 2, 3];
const SMALL_BUDGET = 3_000_000;

const withMargin = (bytes: number): number => roundUp(bytes * 1.01 + 20 * MIB, GRAIN);

function replayedNeed(requests: Requests): Omit<PoolNeed, "owner" | "resting"> {
  const { smallest, reliable, free } = searchLimits(requests);
  const recorded = requests.mostReserved || null;
  // Where the history is folded, the peak lies before what can be replayed.
  const tight = Math.max(smallest, requests.complete ? 0 : roundUp(requests.mostLive, GRAIN));
  const unlimited = Math.max(free.demanded, free.mostReserved, recorded ?? 0, tight);
  let doubt: PoolNeed["doubt"];
  if (!requests.complete) doubt = "late-start";
  else if (requests.streams > 1) doubt = "streams";
  else if (recorded && Math.abs(free.mostReserved - recorded) > recorded / 100) doubt = "mismatch";
  // The safe answer leaves convolutions the plans that they had.
  const strict = { ...requests, optional: undefined };
  const orders = requests.optional?.includes(1) ? [0, ...OTHER_ORDERS] : OTHER_ORDERS;
  const limits = doubt ? [unlimited] : orders.map((order) => searchLimits(strict, order, SMALL_BUDGET).reliable);
  const { expandable, largeSegment } = requests.conf;
  return {
    live: requests.mostLive,
    recorded,
    tight,
    safe: withMargin(Math.max(reliable, ...limits)),
    unlimited,
    overshoot: expandable ? largeSegment : 0,
    streams: requests.streams,
    doubt,
    expandable:
      expandable || tight < requests.mostLive * 1.02
        ? undefined
        : Math.max(replayedExpandable(requests), roundUp(requests.mostLive, GRAIN)),
  };
}

function replayedExpandable(requests: Requests): number {
  const changed = edited(requests, [EXPANDABLE_SEGMENTS]);
  return searchLimits(changed, 0, SMALL_BUDGET).smallest + changed.conf.largeSegment;
}

/** Where vLLM fills the rest of its share of the card with its KV cache. */
const makesKvCache = (frame: Frame): boolean =>
  /[\\/]vllm[\\/]/.test(frame.file) && /^_?(allocate|initialize)_kv_cache/.test(frame.function ?? "");

/** The most that an owner's tensors, and the most that its segments, held at once. */
function peaksOf(timeline: Timeline, device: number, owner: string) {
  const on = (floor: string) => (layer: Layer) => layer.owner === owner && layer.floor === floor;
  const regions = blocksWhere(timeline, device, on("api"));
  const largest = regions.reduce((most, is, block) => Math.max(most, is * timeline.blocks.size[block]), 0);
  return { live: mostHeld(timeline, device, on("pool")), reserved: mostHeld(timeline, device, on("api")), largest };
}

function torchNeed(timeline: Timeline, device: Device, resting: number): PoolNeed | null {
  const { live, reserved } = peaksOf(timeline, device.index, TORCH);
  // With no tensors seen, or under another allocator, there is nothing to replay: it counts as it was recorded.
  if (allocConfOf(timeline).async) return null;
  if (live === 0 && (reserved === 0 || timeline.startTick === 0)) return null;
  const isCache = stacksWith(timeline, makesKvCache);
  const requests = allRequestsOf(timeline, device.index);
  if (!isCache.includes(1)) return { owner: TORCH, ...replayedNeed(requests), resting };
  const tensors = blocksWhere(timeline, device.index, isTensor);
  const cache = [...tensors.keys()].filter((block) => tensors[block] && isCache[timeline.blocks.stack[block]]);
  const { mostLive, mostReserved } = replay(requests, [{ kind: "resize", blocks: cache, factor: 0 }]);
  const [tight, safe] = [mostReserved, withMargin(mostReserved * 1.1)];
  const recorded = reserved || null;
  return {
    owner: "vllm",
    live: mostLive,
    recorded,
    tight,
    safe,
    unlimited: null,
    overshoot: 0,
    resting: safe,
  };
}

/** A pool that was taken in advance, and whose use was not seen. */
export type UnseenPool = { owner: string; unseenBytes: number };

function preallocatedNeed(timeline: Timeline, device: Device, owner: string): PoolNeed | UnseenPool | null {
  const { live, reserved, largest } = peaksOf(timeline, device.index, owner);
  // A pool that grows does so in several regions.
  const grew = growsByNeed(owner, timeline.environment) || largest < reserved * 0.9;
  if (live === 0) {
    if (grew || !device.totalBytes || largest < device.totalBytes / 4) return null;
    return { owner, unseenBytes: largest };
  }
  const unlimited = grew && reserved >= live ? reserved : null;
  // Where arrays lie in the pool isn't recorded, so there is no replay: half as much again allows for its gaps.
  const safe = withMargin(unlimited ?? Math.max(live * 1.5, live + 128 * MIB));
  const tight = roundUp(live, GRAIN);
  return { owner, live, recorded: reserved || null, tight, safe, unlimited, overshoot: 0, resting: safe };
}

/** `pinned` is what PyTorch's pool can't give back at the end. */
export function measurePools(timeline: Timeline, device: Device, pinned: number): (PoolNeed | UnseenPool)[] {
  const others = Object.keys(PREALLOCATING).map((owner) => preallocatedNeed(timeline, device, owner));
  return [torchNeed(timeline, device, pinned), ...others].filter((need) => need !== null);
}
