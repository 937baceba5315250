// Cuts one device's timeline down to what a page can carry. Curves come from every event. Blocks are kept for a
// choice of moments, whole, so that the page's ledger is exact at each moment that it lets the reader pick.

import type { Site } from "../../contract/index.js";
import type { Pile } from "../../findings/blamed.js";
import { groupCurves, ledgerCurves } from "../../measure/ledger/curves.js";
import { bytesInPools, leadingLedger } from "../../measure/ledger/live-peak.js";
import { ledgerAt, ledgerTotal } from "../../measure/ledger/moment.js";
import { chooseSamples, marksOf, type Samples } from "../../measure/ledger/samples.js";
import type { Analysed } from "../../measure/run.js";
import { rowBytes, torchLimit } from "../../measure/subject.js";
import { TORCH } from "../../model/frameworks.js";
import { cardLimit } from "../../model/limit.js";
import { trainingFacts } from "../../model/notes.js";
import type { Stacks } from "../../model/stacks.js";
import { type Blocks, NEVER, type Timeline } from "../../model/timeline.js";
import { allocConfOf } from "../../util/alloc-conf.js";
import { countBelow, countUpTo } from "../../util/collections.js";
import type { PaneData, StackData } from "./data.js";
import { type GroupOf, ownLines, peakOf } from "./peaks.js";
import { phasesOf } from "./phases.js";

/** `finding` is an index into the page's findings. */
export type Blamed = Pile & { finding: number };

type AnalysedDevice = Analysed["processes"][number]["devices"][number];

/** As many as can be told apart by colour. */
const COLOURED_LINES = 7;
const LISTED_LINES = 500;

const union = (ticks: Uint32Array, more: number[]) => Uint32Array.from(new Set([...ticks, ...more])).sort();

/** How many blocks are alive at any of the ticks. They may be millions, so they are listed only `into` a given array. */
function aliveAtAny({ blocks }: Timeline, device: number, ticks: Uint32Array, into?: number[]): number {
  let count = 0;
  for (let block = 0, next = 0; block < blocks.count; block++) {
    while (next < ticks.length && ticks[next] < blocks.born[block]) next++;
    if (next === ticks.length) break;
    if (blocks.device[block] !== device || ticks[next] >= blocks.died[block]) continue;
    into?.push(block);
    count++;
  }
  return count;
}

/** The dense stretches, and as many of the first `wanted` ticks as `budget` more blocks pay for. */
function leastMoments(timeline: Timeline, device: number, dense: Uint32Array, wanted: number[], budget: number) {
  const base = aliveAtAny(timeline, device, dense);
  for (let count = wanted.length; ; count >>= 1) {
    const ticks = union(dense, wanted.slice(0, count));
    const alive = aliveAtAny(timeline, device, ticks);
    if (alive - base <= budget || count === 0) return { ticks, alive };
  }
}

/** Those, and as many local peaks, spread evenly, as `budget` more blocks pay for. */
function exactMoments(timeline: Timeline, device: number, samples: Samples, wanted: number[], budget: number) {
  const { dense, localPeaks, whole } = samples;
  if (whole) return dense;
  const least = leastMoments(timeline, device, dense, wanted, budget);
  for (let stride = 1; stride <= localPeaks.length; ) {
    const chosen = new Set(least.ticks);
    for (let start = 0; start < localPeaks.length; start += stride) {
      chosen.add(localPeaks.slice(start, start + stride).reduce((a, b) => (b.load > a.load ? b : a)).tick);
    }
    const ticks = Uint32Array.from(chosen).sort();
    const excess = (aliveAtAny(timeline, device, ticks) - least.alive) / budget;
    if (excess <= 1) return ticks;
    stride = Math.ceil(stride * Math.max(excess, 1.5));
  }
  return least.ticks;
}

/** The stacks that these columns name. It renumbers the columns to match. */
function keepStacks(stacks: Stacks, columns: (Uint16Array | Uint32Array)[]): StackData {
  const ids = new Uint32Array(stacks.parent.length);
  for (const column of columns) {
    for (const stack of column)
      for (let node = stack; node > 0 && !ids[node]; node = stacks.parent[node]) ids[node] = 1;
  }
  const nodes = [0];
  const frames = new Map<number, number>();
  for (let node = 1; node < ids.length; node++) {
    if (!ids[node]) continue;
    ids[node] = nodes.push(node) - 1;
    if (!frames.has(stacks.frame[node])) frames.set(stacks.frame[node], frames.size);
  }
  for (const column of columns) column.set(column.map((stack) => ids[stack]));
  return {
    frames: [...frames.keys()].map((frame) => stacks.frames[frame]),
    modules: stacks.modules,
    parent: Uint32Array.from(nodes, (node) => ids[stacks.parent[node]]),
    frame: Int32Array.from(nodes, (node) => frames.get(stacks.frame[node]) ?? -1),
    module: Uint32Array.from(nodes, (node) => stacks.module[node]),
  };
}

/** Likewise the shapes. */
function keepShapes(shapes: Timeline["shapes"], columns: Uint16Array[]): Timeline["shapes"] {
  const ids = new Map([[0, 0]]);
  for (const column of columns) column.set(column.map((id) => ids.get(id) ?? ids.set(id, ids.size).size - 1));
  return [...ids.keys()].map((id) => shapes[id]);
}

function keepBlocks(all: Blocks, kept: number[], sampleOf: (tick: number) => number): Blocks {
  const blocks = { ...all, count: kept.length };
  for (const [name, column] of Object.entries(all)) {
    if (typeof column === "number") continue;
    const part = column.slice(0, kept.length);
    for (let index = 0; index < kept.length; index++) part[index] = column[kept[index]];
    Object.assign(blocks, { [name]: part });
  }
  blocks.born = blocks.born.map(sampleOf);
  blocks.died = blocks.died.map((tick) => (tick === NEVER ? NEVER : sampleOf(tick)));
  return blocks;
}

type Line = { site: Site; index: number };

function lineCurves(timeline: Timeline, device: number, ticks: Uint32Array, main: Line[], lineOf: GroupOf) {
  const groups: number[] = [];
  for (const [group, { index }] of main.entries()) groups[index] = group;
  const groupOf = (block: number) => {
    const line = lineOf(block);
    return line < 0 ? -1 : (groups[line] ?? main.length);
  };
  const curves = groupCurves(timeline, device, ticks, main.length + 1, groupOf);
  return curves.map((curve, group) => ({ site: main[group]?.site ?? null, curve }));
}

function limitOf(timeline: Timeline, { device, peakTick }: AnalysedDevice): PaneData["limit"] {
  const bytes = torchLimit({ timeline, device, facts: trainingFacts(timeline) });
  if (bytes === null) return { ...cardLimit(device), outside: 0 };
  const ledger = ledgerAt(
    timeline,
    device.index,
    timeline.ooms.findLast((oom) => oom.device === device.index)?.tick ?? peakTick,
  );
  const outside = ledgerTotal(ledger) - rowBytes(ledger, TORCH);
  return bytes + outside < (device.totalBytes ?? 0)
    ? { kind: "fraction", bytes, outside }
    : { ...cardLimit(device), outside: 0 };
}

/** `budget` is the number of events up to which nothing is left out. */
export function reduce(
  timeline: Timeline,
  analysed: AnalysedDevice,
  label: string,
  budget: number,
  blamed: Blamed[] = [],
): PaneData {
  const { device, peakTick, livePeakTick, report } = analysed;
  const { steps, backwards, foldedTick } = timeline;
  const marks = marksOf(timeline, device.index, analysed);
  const samples = chooseSamples(timeline, device.index, marks, budget);
  const { lines: all, lineOf } = ownLines(timeline, device.index);
  const lines = all
    .flatMap(({ site, ...line }) => (site && line.bytes > 0 ? { site, ...line } : []))
    .sort((a, b) => b.bytes - a.bytes)
    .slice(0, LISTED_LINES);
  const piles = blamed
    .filter((each) => each.timeline === timeline && each.device === device.index)
    .map((each) => ({ ...each, ...peakOf(timeline, each.blocks) }));
  const phases = phasesOf(timeline, device.index, report.phases, marks, Math.ceil(budget / 8));
  // The largest lines and the highest phases take turns.
  const wanted = [[...piles, ...lines].flatMap(({ tick }) => tick ?? []), phases.peaks]
    .flatMap((list) => list.map((tick, rank) => ({ tick, rank })))
    .sort((a, b) => a.rank - b.rank)
    .map(({ tick }) => tick);
  const ticks = samples.whole ? samples.ticks : union(samples.ticks, [...wanted, ...phases.edges]);
  const exact = exactMoments(timeline, device.index, samples, wanted, budget / 3);
  const carried: number[] = [];
  aliveAtAny(timeline, device.index, exact, carried);
  const sampleOf = (tick: number) => countBelow(ticks.length, (at) => ticks[at], tick);
  const nearest = (tick: number) => Math.max(countUpTo(ticks, tick) - 1, 0);
  const blocks = keepBlocks(timeline.blocks, carried, sampleOf);
  const marked = new Set(marks.map(({ tick }) => tick));
  return {
    label,
    pid: timeline.pid,
    rank: timeline.rank,
    exception: timeline.exception?.type ?? null,
    device,
    limit: limitOf(timeline, analysed),
    lacks: timeline.lacks,
    expandable: allocConfOf(timeline).expandable,
    layers: timeline.layers,
    stacks: keepStacks(timeline.stacks, [blocks.stack, blocks.freeStack]),
    shapes: keepShapes(timeline.shapes, [blocks.shape, blocks.heldShape]),
    blocks,
    event: ticks.map((tick) => tick - ticks[0]),
    micros: Float64Array.from(ticks, (tick) => timeline.seconds.at(tick) * 1e6),
    exact: exact.filter((tick) => tick >= foldedTick || marked.has(tick)).map(sampleOf),
    whole: samples.whole,
    startAt: sampleOf(timeline.startTick),
    foldedAt: sampleOf(foldedTick),
    marks: marks.map((mark) => ({ ...mark, tick: nearest(mark.tick) })),
    opening: nearest(leadingLedger(report) === report.livePeak ? livePeakTick : peakTick),
    tensorsPeak: { bytes: bytesInPools(report.livePeak), step: report.livePeak.step, phase: report.livePeak.phase },
    steps: {
      at: Uint32Array.from(steps, ({ tick }) => nearest(tick)),
      number: Uint32Array.from(steps, ({ number }) => number),
      liveBytes: Float64Array.from(steps, ({ liveBytes }) => liveBytes ?? 0),
    },
    backwards: {
      start: Uint32Array.from(backwards, ({ start }) => nearest(start)),
      end: Uint32Array.from(backwards, ({ end }) => nearest(end)),
    },
    phases: phases.data(nearest),
    curves: ledgerCurves(timeline, device.index, ticks),
    lineCurves: lineCurves(timeline, device.index, ticks, lines.slice(0, COLOURED_LINES), lineOf),
    lines: lines.map(({ site, bytes, tick }) => ({ site, peakBytes: bytes, at: tick === null ? null : nearest(tick) })),
    piles: piles.map(({ finding, blocks: own, tick }) => {
      const members = new Set(own);
      const kept = Uint32Array.from(carried.keys()).filter((index) => members.has(carried[index]));
      return { finding, blocks: kept, at: nearest(tick ?? 0) };
    }),
  };
}
