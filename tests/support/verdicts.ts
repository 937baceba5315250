import { join, resolve } from "node:path";
import type { Finding } from "../../src/contract/index.js";
import { buildReport } from "../../src/findings/report.js";
import { analyse } from "../../src/measure/run.js";
import { TimelineBuilder } from "../../src/model/builder.js";
import type { Role } from "../../src/model/roles.js";
import type { Run } from "../../src/model/run.js";
import type { Layer, Timeline } from "../../src/model/timeline.js";
import { ROOT, scratch, vramscope } from "./cli.js";

export const MIB = 2 ** 20;
export const GIB = 2 ** 30;

export const findingsOf = (run: Run): Finding[] => buildReport(analyse(run)).findings;

export const withId = (findings: Finding[], id: string): Finding[] => findings.filter((finding) => finding.id === id);

export function only(findings: Finding[], id: string): Finding {
  const found = withId(findings, id);
  if (found.length !== 1)
    throw new Error(`${found.length} "${id}" among: ${findings.map(({ title }) => title).join("; ")}`);
  return found[0];
}

export const textOf = ({ title, evidence, fixes }: Finding): string => [title, ...evidence, ...fixes].join("\n");

export const TENSOR: Layer = { floor: "pool", kind: "live", owner: "torch" };
export const SEGMENT: Layer = { floor: "api", kind: "segment", owner: "torch" };
export const DIRECT: Layer = { floor: "api", kind: "direct", owner: "app" };

type Options = { layer?: Layer; role?: Role; device?: number; address?: number; source?: string };

/** A made-up process. Its stacks are lines of one file, outermost first. */
export class Program {
  readonly builder = new TimelineBuilder();
  readonly timeline = this.builder.timeline;
  private readonly nodes = new Map<string, number>();
  private nextAddress = 2 ** 40;

  constructor(
    private readonly file = "train.py",
    totalBytes: number | null = 16 * GIB,
  ) {
    this.timeline.pid = 100;
    this.timeline.devices = [{ index: 0, api: "cuda", name: "Card", uuid: "GPU-0", totalBytes }];
  }

  stack(lines: number | number[], source?: string): number {
    const { stacks } = this.timeline;
    const language = this.file.endsWith(".py") ? "python" : "native";
    return [lines].flat().reduce((parent, line, depth, all) => {
      const key = `${parent} ${line}`;
      if (!this.nodes.has(key)) {
        const text = depth === all.length - 1 ? source : undefined;
        const frame = stacks.frames.push({
          file: this.file,
          line,
          function: `f${depth}`,
          language,
          user: true,
          source: text,
        });
        this.nodes.set(key, stacks.push(parent, frame - 1));
      }
      return this.nodes.get(key) as number;
    }, 0);
  }

  make(lines: number | number[], size: number, { layer = TENSOR, role, device = 0, address, source }: Options = {}) {
    const at = address ?? this.nextAddress;
    this.nextAddress += size;
    this.builder.now += 0.001;
    const block = this.builder.allocate(this.builder.layer(layer), device, at, size, this.stack(lines, source));
    if (role) this.builder.setRole(block, role);
    return block;
  }

  free(...blocks: number[]): void {
    for (const block of blocks) this.builder.free(block);
  }

  /** Some work: a block made and freed. */
  work(line: number, size = MIB, options: Options = {}): void {
    this.free(this.make(line, size, options));
  }

  wait(seconds: number): void {
    this.builder.now += seconds;
    this.builder.tick();
  }

  step(): void {
    this.timeline.steps.push({ tick: this.builder.tick(), number: this.timeline.steps.length + 1 });
  }

  /** With 0 bytes it is the driver's own request. */
  fail(line: number, bytes: number, cardFreeBytes: number | null, others: { pid: number; bytes: number }[] = []): void {
    const oom = { device: 0, owner: bytes ? "torch" : "driver", bytes, stack: this.stack(line), cardFreeBytes, others };
    this.timeline.ooms.push({ tick: this.builder.tick(), ...oom });
  }

  note(topic: string, data: unknown): void {
    this.timeline.notes.push({ tick: this.builder.tick(), topic, data });
  }

  finish(): Timeline {
    return this.builder.finish();
  }

  run(code = 0): Run {
    return runOf([this.finish()], code);
  }
}

export const runOf = (timelines: Timeline[], code = 0): Run => ({
  source: "recording",
  command: [],
  exit: { code, signal: null, hostOomKill: false },
  timelines,
  findings: [],
});

export const PROGRAMS = join(ROOT, "tests/programs/verdicts");

/** Records jobs ("program.py:argument") under `--cpu`, each as a process of one run. */
export function recordEach(python: string, jobs: string[]): { file: string; pids: Map<string, number> } {
  const file = join(scratch(), "each.vramscope");
  const command = [python, ...["fork_each.py", ...jobs].map((job) => resolve(PROGRAMS, job))];
  const { status, stdout, stderr } = vramscope(["run", "--cpu", "--quiet", "--out", file, "--", ...command]);
  if (status !== 0) throw new Error(stderr);
  const lines = stdout.trim().split("\n");
  return { file, pids: new Map(lines.map((line) => [line.split(" ")[1], Number.parseInt(line, 10)])) };
}
