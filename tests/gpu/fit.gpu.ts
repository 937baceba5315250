// `fit` against the real allocator. RESULTS/fit-NAME.json keeps every limit that was tried.
import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, it } from "node:test";
import { answering, fit, program, runAsPrinted } from "./fit-support.js";
import { example, MIB, noGpu, PYTHON, RESULTS, record } from "./support.js";

const GRAIN = 2 * MIB;
/** Limits beyond those that the claims need are tried until then. */
const DEADLINE = Date.now() + 35_000;

const WORKLOADS: Record<string, { args: string[]; env?: Record<string, string> }> = {
  gpt2: { args: [example("gpt2_train.py"), "2"] },
  resnet50: { args: [example("resnet_first_conv.py")] },
  images: { args: [program("changing_images.py")] },
  lengths: { args: [program("changing_lengths.py")] },
  streams: { args: [program("changing_lengths.py"), "side-stream"] },
  expandable: { args: [program("changing_lengths.py")], env: { PYTORCH_CUDA_ALLOC_CONF: "expandable_segments:True" } },
};

const recordings = new Map<string, ReturnType<typeof record>>();
function recorded(name: string) {
  const { args, env } = WORKLOADS[name];
  const command = name === "resnet50" ? [program("with_checksum.py"), ...args, "scores"] : args;
  if (!recordings.has(name)) recordings.set(name, record(`fit-${name}`, [PYTHON, ...command], { env }));
  return recordings.get(name) as ReturnType<typeof record>;
}

// The two runs of ResNet-50 that follow its recording take turns, to keep the card's memory free for others.
let lean: ReturnType<typeof record> | undefined;
function recordedLean() {
  const command = [PYTHON, program("with_checksum.py"), example("resnet_first_conv.py"), "scores"];
  return (lean ??= recorded("resnet50").then(() => record("fit-resnet50-lean", command, { flags: ["--lean"] })));
}

describe("fit", { skip: noGpu, concurrency: true }, () => {
  for (const [name, { args, env }] of Object.entries(WORKLOADS)) {
    it(`${name}: tight is within 3% of the smallest limit that passes, and safe passes`, async (t) => {
      const runner = answering([program("under_limits.py"), ...args], env);
      const tried: { limit: number; passes: boolean; reserved: number; leftOver: number }[] = [];
      const passes = async (limit: number): Promise<boolean> => {
        const outcome = { limit, ...(await runner.ask(limit)) };
        tried.push(outcome);
        return outcome.passes;
      };
      try {
        const { file } = await recorded(name);
        const { liveBytes, recordedBytes, tightBytes, safeBytes } = (await fit(file)).programs[0].processes[0].pools[0];
        if (name === "resnet50") await recordedLean().catch(() => {});
        const between = (a: number, b: number) => Math.round((a + b) / 2 / GRAIN) * GRAIN;
        const safePasses = await passes(safeBytes);
        // If even `low` passes, it is the smallest limit, and the check below fails.
        let [low, high] = [between(tightBytes * 0.9, tightBytes), safeBytes];
        await passes(low);
        while (high - low > high / (Date.now() < DEADLINE ? 300 : 60)) {
          const limit = between(low, high);
          if (await passes(limit)) high = limit;
          else low = limit;
        }
        // Passing is not monotonic, so try tight itself, and look on both sides of the edge that bisection found.
        await passes(between(tightBytes, tightBytes));
        const above = [1.01, 1.03, 1.06].map((factor) => safeBytes * factor);
        const below = Array.from(
          { length: 12 },
          (_, step) => liveBytes + ((safeBytes - liveBytes) * (step + 0.5)) / 12,
        );
        for (const limit of [...above, ...below]) if (Date.now() < DEADLINE) await passes(between(limit, limit));

        const smallest = Math.min(...tried.filter((outcome) => outcome.passes).map(({ limit }) => limit));
        const figures = { liveBytes, recordedBytes, tightBytes, safeBytes, bisected: high, smallest };
        t.diagnostic(
          Object.entries(figures)
            .map(([key, bytes]) => `${key} ${Math.round(Number(bytes) / MIB)} MiB`)
            .join(", "),
        );
        assert.deepEqual(
          tried.filter(({ leftOver }) => leftOver > 0),
          [],
          "each run must start from an empty pool",
        );
        assert.ok(safePasses);
        assert.deepEqual(
          tried.filter((outcome) => outcome.limit >= safeBytes && !outcome.passes),
          [],
        );
        assert.ok(
          Math.abs(tightBytes / smallest - 1) <= 0.03,
          `tight is ${tightBytes / smallest} of the smallest limit`,
        );
      } finally {
        runner.close();
        writeFileSync(join(RESULTS, `fit-${name}.json`), JSON.stringify(tried));
      }
    });
  }

  it("two models run together under the printed limits, and keep to them", async (t) => {
    const files = (await Promise.all([recorded("lengths"), recorded("images")])).map(({ file }) => file);
    // The printed fractions are of the card asked about, so ask about this one, in as many shares as it has room for.
    const { copies } = await fit(...files);
    const result = await fit(...files, "--copies", String(copies.safe));
    for (const [index, stdout] of (await runAsPrinted(result, 2)).entries()) {
      const { limitBytes, recordedBytes } = result.programs[index].processes[0].pools[0];
      const reserved = Number(/reserved (\d+)/.exec(stdout)?.[1]);
      t.diagnostic(`limit ${limitBytes}, reserved ${reserved}, with no limit ${recordedBytes}`);
      assert.ok(reserved <= Number(limitBytes) + GRAIN);
    }
  });

  it("JAX runs in the share that is printed for it", async (t) => {
    const env = { XLA_PYTHON_CLIENT_MEM_FRACTION: "0.04" };
    const { file } = await record("fit-jax", [PYTHON, example("jax_preallocation.py")], { env });
    const result = await fit(file);
    const { safeBytes, recordedBytes } = result.programs[0].processes[0].pools[0];
    t.diagnostic(`JAX took ${recordedBytes} and needs ${safeBytes}: ${result.findings[0].fixes}`);
    assert.ok(safeBytes < Number(recordedBytes) / 1.5);
    await runAsPrinted(result, 1);
  });

  it("--lean saves at least 200 MiB on ResNet-50, with the same results", async (t) => {
    const runs = await Promise.all([recorded("resnet50"), recordedLean()]);
    const [plain, small] = runs.map(({ report }) => Number(report.processes[0].devices[0].peak.reportedBytes));
    t.diagnostic(`NVML: ${plain / MIB} MiB, and ${small / MIB} MiB with --lean`);
    assert.match(runs[0].stdout, /checksum [0-9a-f]{64}/);
    assert.equal(runs[1].stdout, runs[0].stdout);
    assert.ok(small > 0 && plain - small >= 200 * MIB);
  });
});
