// Failures that come from the driver and not from a limit, which need the whole card.
import assert from "node:assert/strict";
import { it } from "node:test";
import { answering, program } from "./fit-support.js";
import { MIB, noGpu, PYTHON } from "./support.js";
import { recorded } from "./verdicts-support.js";

const fill = async (name: string, gib: number) =>
  (await recorded(name, [PYTHON, program("oom_full_card.py"), String(gib)])).report.findings;

it("a full card is the program's own doing, or another process's", { skip: noGpu }, async (t) => {
  const alone = await fill("oom_whole_card", 8);
  const ballast = answering([program("ballast.py")]);
  try {
    await ballast.ask(3072 * MIB);
    // In turn: the first leaves no room for the second one's context.
    const [crowded, huge] = [await fill("oom_other_process", 1), await fill("oom_huge", 900)];
    assert.deepEqual(
      [alone, crowded, huge].map((findings) => findings.map(({ id }) => id).filter((id) => id.startsWith("oom"))),
      [["oom-leak"], ["oom-other-process"], ["oom-huge-request"]],
    );
    assert.match(crowded[0].evidence.join("\n"), /Other processes on the card: pid \d+ [\d.]+ GiB/);

    await ballast.ask(64 * MIB);
    const [{ id, evidence }] = await fill("oom_no_context", 1);
    t.diagnostic(evidence.join(" | "));
    assert.equal(id, "oom-other-process");
    assert.match(evidence[0], /^A request of unknown size failed at oom_full_card.py:6/);
    assert.doesNotMatch(evidence.join("\n"), /\b0 B/);
  } finally {
    ballast.close();
  }
});
