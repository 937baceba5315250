// The time that `vramscope run` adds to launch-bound work, as a user would find it: against processes with nothing
// loaded, and beside PyTorch's own memory history. The same step differs by several percent from one process to the
// next, so each mode has several, which take turns in random order, and the intervals are over their means.
// It needs the card to itself with 5 GiB for each process, torchvision, transformers, peft and a build.
//
//   node bench/overhead.mjs [--seconds 30] [--processes 5] [--also=FLAGS] [--raw FILE] [WORKLOAD...]
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { parseArgs } from "node:util";
import {
  added,
  card,
  duration,
  folder,
  heading,
  margin,
  mean,
  PYTHON,
  path,
  row,
  varianceOfMean,
  watched,
  worker,
} from "./workers.mjs";

const WORKLOADS = ["resnet-16-autocast", "resnet-32-autocast", "lora", "experts", "generate", "x+1", "graph", "nccl"];
const TURN_SECONDS = 0.2;
const { values, positionals } = parseArgs({
  options: {
    seconds: { type: "string", default: "30" },
    processes: { type: "string", default: "5" },
    also: { type: "string" },
    raw: { type: "string" },
  },
  allowPositionals: true,
});
const MODES = {
  plain: () => ({ prefix: [] }),
  vramscope: () => ({ prefix: watched("--quiet") }),
  ...(values.also && { [values.also]: () => ({ prefix: watched("--quiet", ...values.also.split(" ")) }) }),
  _record_memory_history: () => ({ prefix: [], env: { HISTORY: "1" } }),
};

/** One process, or two ranks. */
function job(mode, names, index) {
  const ranks = names.includes("nccl") ? ["0", "1"] : [undefined];
  const RENDEZVOUS = `file://${join(folder, `rendezvous-${index}`)}`;
  const workers = ranks.map((RANK) => {
    const { prefix, env } = MODES[mode]();
    return worker([...prefix, PYTHON, path("overhead.py"), ...names], { ...env, ...(RANK && { RANK, RENDEZVOUS }) });
  });
  return { mode, workers, time: async (line) => (await Promise.all(workers.map(({ ask }) => ask(line))))[0] };
}

async function measure(name, jobs) {
  const count = Math.ceil(TURN_SECONDS / mean(await jobs[0].time(`${name} 3`)));
  const steps = jobs.map(() => []);
  for (const end = performance.now() + 1000 * values.seconds; performance.now() < end; ) {
    const order = jobs.map((_, index) => [Math.random(), index]).sort(([a], [b]) => a - b);
    for (const [, index] of order) steps[index].push(...(await jobs[index].time(`${name} ${count}`)));
  }
  return Object.fromEntries(Object.keys(MODES).map((mode) => [mode, steps.filter((_, at) => jobs[at].mode === mode)]));
}

function show(name, { plain, ...others }) {
  const base = plain.map(mean);
  const cells = Object.values(others).map((processes) => {
    const means = processes.map(mean);
    const within = margin(varianceOfMean(base) + varianceOfMean(means), base.length + means.length - 2);
    return added(mean(means) / mean(base) - 1, within / mean(base));
  });
  const slowest = [plain, others.vramscope].map((processes) => processes.flat().reduce((a, b) => Math.max(a, b)));
  row(name, plain[0].length, duration(mean(base)), ...cells, ...slowest.map(duration));
}

const chosen = positionals.length > 0 ? positionals : WORKLOADS;
const raw = {};
console.log(card());
heading("work", "steps a process", ...Object.keys(MODES), "slowest plain step", "slowest watched step");
for (const names of [chosen.filter((name) => name !== "nccl"), chosen.filter((name) => name === "nccl")]) {
  if (names.length === 0) continue;
  const modes = Object.keys(MODES).flatMap((mode) => Array(Number(values.processes)).fill(mode));
  const jobs = modes.map((mode, index) => job(mode, names, index));
  const workers = jobs.flatMap((each) => each.workers);
  await Promise.all(workers.map(({ ready }) => ready));
  for (const name of names) {
    show(name, (raw[name] = await measure(name, jobs)));
    if (values.raw) writeFileSync(values.raw, JSON.stringify(raw));
  }
  await Promise.all(workers.map(({ end }) => end()));
}
