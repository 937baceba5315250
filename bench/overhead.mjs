// The time that `vramscope run` adds on a GPU, beside a plain run, PyTorch's own memory history and
// CUDA_LAUNCH_BLOCKING=1. It needs the card to itself, PyTorch, torchvision, transformers and a build.
//
//   node bench/overhead.mjs [--seconds 30] [--profile] [--raw FILE] [WORKLOAD...]
import { execFileSync, spawn, spawnSync } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { parseArgs } from "node:util";

const path = (relative) => fileURLToPath(new URL(relative, import.meta.url));
const PYTHON = process.env.PYTHON ?? "python3";
const WORKLOADS = [
  "resnet-64",
  "resnet-64-compiled",
  "gpt2",
  "gpt2-compiled",
  "resnet-4",
  "gpt2-generate",
  "graph",
  "tiny",
];
/** This one also runs in processes of its own: with no probe loaded at all, and with blocking launches. */
const ALSO_APART = "resnet-64";

const { values, positionals } = parseArgs({
  options: { seconds: { type: "string", default: "30" }, profile: { type: "boolean" }, raw: { type: "string" } },
  allowPositionals: true,
});
const chosen = positionals.length > 0 ? positionals : [...WORKLOADS, "start-up"];
const folder = mkdtempSync(join(tmpdir(), "vramscope-bench-"));
const under = (name) => [path("../bin/vramscope.js"), "run", "--quiet", "--out", join(folder, name), "--"];

const workers = [];
function worker(prefix, name, modes, env = {}) {
  const [program, ...args] = [...prefix, PYTHON, path("overhead.py"), name, modes];
  const child = spawn(program, args, { env: { ...process.env, ...env }, stdio: ["pipe", "pipe", "inherit"] });
  const lines = createInterface(child.stdout)[Symbol.asyncIterator]();
  child.stdin.on("error", () => {});
  workers.push({ child, ready: lines.next(), closed: once(child, "close") });
  /** Resolves to undefined where the workload has failed. */
  return async (command, seconds) => {
    child.stdin.write(`${command} ${seconds}\n`);
    const { value } = await lines.next();
    return value && JSON.parse(value);
  };
}

const sorted = (numbers) => numbers.toSorted((a, b) => a - b);
const median = (numbers) => sorted(numbers)[numbers.length >> 1];

/** The median with its 95% confidence interval, by order statistics. */
function interval(numbers, format) {
  const all = sorted(numbers);
  const low = Math.max(Math.floor(all.length / 2 - 0.98 * Math.sqrt(all.length)), 0);
  return `${format(median(all))} [${format(all[low])}, ${format(all.at(-1 - low))}]`;
}

const percent = (ratio) => `${(100 * (ratio - 1)).toFixed(1)}%`;
const duration = (seconds) =>
  seconds < 1e-4 ? `${(seconds * 1e6).toFixed(1)} us` : `${(seconds * 1e3).toFixed(2)} ms`;

const row = (...cells) => console.log(`| ${cells.join(" | ")} |`);
function heading(...cells) {
  console.log();
  row(...cells);
  row(...cells.map(() => "---"));
}

/** A program may print how long its import took: that varies by more than all that vramscope adds. */
function startUp(name, program, pairs) {
  const time = (prefix) => {
    const [first, ...args] = [...prefix, PYTHON, "-c", program];
    const start = performance.now();
    const importing = Number(execFileSync(first, args, { stdio: ["ignore", "pipe", "ignore"] }));
    const wall = (performance.now() - start) / 1000;
    return [wall, wall - importing];
  };
  const watched = under("start-up").filter((word) => word !== "--quiet");
  const added = Array.from({ length: pairs }, (_, pair) => {
    const [plain, ours] = pair % 2 ? [time([]), time(watched)] : [time(watched), time([])].reverse();
    return ours.map((seconds, part) => seconds - plain[part]);
  });
  const cell = (part) =>
    interval(
      added.map((pair) => pair[part]),
      (seconds) => `${seconds.toFixed(2)} s`,
    );
  row(name, pairs, cell(0), cell(1));
}

/** What a step spends in each part of the probe, and more than before in the kernel. */
function profileRow(name, { plain, vramscope }) {
  const inProbe = (places) => Object.keys(places).filter((place) => place.startsWith("0x"));
  const sum = (places, keys) => keys.reduce((total, place) => total + places[place], 0);
  const library = path(`../dist/native/${process.arch}/libvramscope.so`);
  const offsets = inProbe(vramscope);
  const names = String(execFileSync("addr2line", ["-f", "-e", library], { input: offsets.join("\n") })).split("\n");
  const within = (functions) =>
    sum(
      vramscope,
      offsets.filter((_, index) => functions.test(names[2 * index])),
    );
  const more = (place) => (vramscope[place] ?? 0) - (plain[place] ?? 0);
  const [stacks, events] = [
    within(/^(walk|find_step|vs_python|vs_look_up|vs_find_node|code_of)/),
    within(/^vs_(emit|now)/),
  ];
  const parts = [stacks, events, sum(vramscope, offsets) - stacks - events, more("kernel"), sum(plain, inProbe(plain))];
  const whole = sum(plain, Object.keys(plain));
  row(name, duration(whole), ...parts.map((part) => `${((100 * part) / whole).toFixed(2)}%`));
}

// All prepare at once, as compiling takes a while. Then each has the card to itself. None ends before the last is
// measured: in a virtual machine, the memory that a process gives back slows the others down for seconds.
const jobs = WORKLOADS.filter((name) => chosen.includes(name)).map((name) => ({
  name,
  ask: worker(under(name), name, "plain,vramscope,history"),
}));
const apart = chosen.includes(ALSO_APART) && [
  worker([], ALSO_APART, "plain"),
  worker(under("apart"), ALSO_APART, "vramscope"),
  worker([], ALSO_APART, "plain", { CUDA_LAUNCH_BLOCKING: "1" }),
];
await Promise.all(workers.map(({ ready }) => ready));
console.log(
  spawnSync("nvidia-smi", ["--query-gpu=name,driver_version", "--format=csv,noheader"], { encoding: "utf8" }).stdout,
);

const raw = {};
heading("work", "plain", "rounds", "vramscope", "_record_memory_history");
for (const { name, ask } of jobs) {
  const rounds = await ask("rounds", name === "graph" ? values.seconds / 10 : values.seconds);
  const added = (mode) =>
    interval(
      rounds.flatMap((round) => (round[mode] ? round[mode] / round.plain : [])),
      percent,
    );
  if (rounds)
    row(name, duration(median(rounds.map(({ plain }) => plain))), rounds.length, added("vramscope"), added("history"));
  else row(name, "failed");
  raw[name] = { rounds };
  if (values.raw) writeFileSync(values.raw, JSON.stringify(raw));
}

if (apart) {
  heading("work, each in its own process", "plain", "vramscope", "CUDA_LAUNCH_BLOCKING=1");
  const cells = [];
  for (const ask of apart) cells.push(interval((await ask("rounds", 1.5)).flatMap(Object.values), duration));
  row(ALSO_APART, ...cells);
}

if (values.profile) {
  heading("work", "CPU time", "Python stacks", "events", "other hooks", "kernel", "the probe while suspended");
  for (const { name, ask } of jobs.filter(({ name }) => raw[name].rounds && name !== "graph")) {
    raw[name].profile = await ask("profile", values.seconds / 6);
    profileRow(name, raw[name].profile);
  }
  if (values.raw) writeFileSync(values.raw, JSON.stringify(raw));
}

if (chosen.includes("start-up")) {
  const context =
    "import ctypes as c; d = c.CDLL('libcuda.so.1'); d.cuInit(0); d.cuDevicePrimaryCtxRetain(c.byref(c.c_void_p()), 0)";
  const tensor = "from time import time; t = time(); import torch; print(time() - t); torch.ones(1).cuda() + 1";
  heading("start-up and summary", "pairs", "added", "added outside the import");
  startUp("a bare context", context, 9);
  startUp("one tensor", tensor, 9);
}

for (const { child } of workers) child.stdin.end();
await Promise.all(workers.map(({ closed }) => closed));
rmSync(folder, { recursive: true });
