import assert from "node:assert/strict";
import { describe, it } from "node:test";
import { loadRun } from "../../src/sources/load.js";
import { shapeText } from "../../src/words/phrases.js";
import { findingIds } from "../support/record.js";
import {
  againstResults,
  coverage,
  EXPECTED_SHAPES,
  markedShapes,
  OPERATOR_RESULTS,
  SHAPES,
} from "../support/shapes.js";
import { bytesOf, program } from "./ledger-support.js";
import { example, markedLine, noGpu, PYTHON, record } from "./support.js";

async function recorded(name: string, args: string[], env: Record<string, string> = {}) {
  // A compilation that takes too long fails its check, and still leaves its figures.
  const run = await record(`shapes_${name}`, ["timeout", "130", PYTHON, ...args], { env });
  const timeline = (await loadRun(run.file)).timelines.find(({ devices }) => devices.length > 0);
  assert.ok(timeline, run.stderr);
  const doubts = run.report.findings.filter(({ id }) => id === "totals-differ" || id === "coarser-report");
  const printed = Number(run.stdout.trim().split(/\s/).at(-1));
  return { ...run, timeline, doubts, printed, livePeak: run.report.processes[0].devices[0].livePeak };
}

describe("shapes and the tensors' own peak", { skip: noGpu, concurrency: true }, () => {
  const programs = {
    resnet50: [program("train_steps.py"), "resnet50"],
    gpt2: [program("train_steps.py"), "gpt2"],
    hf_trainer: [example("hf_trainer.py")],
  };
  for (const [name, args] of Object.entries(programs)) {
    for (const mode of ["eager", "compiled"]) {
      it(`${name}, ${mode}`, async (t) => {
        // The Trainer's cache would grow to fill the card, which other checks are using.
        const env = { PYTORCH_CUDA_ALLOC_CONF: "per_process_memory_fraction:0.25", TORCHINDUCTOR_COMPILE_THREADS: "5" };
        const run = await recorded(`${name}_${mode}`, [OPERATOR_RESULTS, mode, ...args], env);
        const { share, unshaped } = coverage(run.timeline);
        const { same, unknown, views, wrong } = againstResults(run.timeline);
        const peak = bytesOf(run.livePeak, "torch", ["live", "workspace"]);
        t.diagnostic(`${(100 * share).toFixed(2)}% have shapes; the rest: ${JSON.stringify(unshaped)}`);
        t.diagnostic(`results: ${same} same, ${views.length} views, ${unknown} unknown, ${wrong.length} wrong`);
        t.diagnostic(`livePeak ${peak}, max_memory_allocated() ${run.printed}`);
        assert.equal(run.status, 0, run.stderr.slice(-3000));
        assert.deepEqual([...new Set(wrong)], []);
        assert.deepEqual(run.doubts, []);
        assert.equal(peak, run.printed);
        assert.ok(share >= 0.95 && same > 300);
      });
    }
  }

  // With no limit, an expandable segment takes the whole card before the request fails, and starves the other checks.
  const expandable = "expandable_segments:True,per_process_memory_fraction:0.25";
  for (const [name, setting] of Object.entries({ default: "", expandable })) {
    it(`every way to size a block, and a request that fails, with ${name} segments`, async () => {
      const run = await recorded(`ways_${name}`, [SHAPES, "cuda"], { PYTORCH_CUDA_ALLOC_CONF: setting });
      assert.deepEqual(markedShapes(run.timeline), EXPECTED_SHAPES);
      assert.deepEqual(run.doubts, []);
      const request = run.report.findings.find((finding) => finding.request)?.request;
      assert.equal(request && shapeText(request), "float16 [64, 64, 65536, 1024]");
      assert.equal(request?.site?.line, markedLine(SHAPES, "too-large"));
    });
  }

  it("one long batch", async () => {
    const source = example("peak_early.py");
    const { livePeak, printed, report } = await recorded("peak_early", [source]);
    assert.equal(bytesOf(livePeak, "torch", ["live", "workspace"]), printed);
    assert.equal(livePeak.step, 4);
    const logits = livePeak.largest.find(({ site }) => site?.line === markedLine(source, "largest"));
    assert.deepEqual(logits?.shape, [8, 4096, 8000]);
    assert.ok(findingIds(report).includes("outlier-step"));
  });

  it("CuPy", async (t) => {
    const { livePeak, doubts, timeline, status, stderr } = await recorded("cupy", [program("cupy_shapes.py")]);
    t.diagnostic(JSON.stringify([coverage(timeline), livePeak.largest.map(shapeText)]));
    assert.equal(status, 0, stderr);
    assert.deepEqual(doubts, []);
    const shapes = livePeak.largest.map(shapeText);
    assert.ok(shapes.includes("float32 [512, 1024, 8]") && shapes.includes("complex64 [512, 1024, 8]"));
  });
});
