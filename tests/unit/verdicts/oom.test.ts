import { describe, expect, it } from "vitest";
import type { Role } from "../../../src/model/roles.js";
import { findingsOf, GIB, MIB, only, Program, SEGMENT, textOf, withId } from "../../support/verdicts.js";

const OUT_OF_MEMORY = { type: "OutOfMemoryError", text: "CUDA out of memory." };

/** A tensor in a segment of its own. */
function hold(program: Program, line: number, bytes: number, segmentBytes = bytes, role?: Role): void {
  const segment = program.make(line, segmentBytes, { layer: SEGMENT });
  program.make(line, bytes, { role, address: program.timeline.blocks.address[segment] });
}

function died(program: Program) {
  program.timeline.exception = OUT_OF_MEMORY;
  const findings = findingsOf(program.run(1));
  expect(findings[0]).toMatchObject({ severity: "error", cause: findings[0].id });
  return findings[0];
}

describe("on a card of 16 GiB, the cause is", () => {
  it("capacity, with the ledger and the lines at the failing request", () => {
    const program = new Program();
    hold(program, 3, 10 * GIB);
    hold(program, 4, 5 * GIB);
    program.fail(9, 2 * GIB, GIB);
    const finding = died(program);
    expect(finding).toMatchObject({ id: "oom-capacity", site: { line: 9 }, ledger: { rows: [{ bytes: 15 * GIB }] } });
    expect(textOf(finding)).toMatch(/10 GiB {2}train\.py:3\n5 GiB {2}train\.py:4/);
    expect(finding.title).toContain("the card's 16 GiB");
    expect(finding).toMatchObject({ needBytes: 17 * GIB, limit: { kind: "card", bytes: 16 * GIB } });
    expect(finding.fixes).toEqual([expect.stringContaining("holds 10 GiB: train.py:3")]);
  });

  it("fragmentation, with the line that pins the segments", () => {
    const program = new Program();
    program.timeline.environment.PYTORCH_CUDA_ALLOC_CONF = "max_split_size_mb:4096";
    for (let at = 0; at < 15; at++) hold(program, 5, 256 * MIB, GIB);
    program.fail(9, 2 * GIB, GIB);
    const finding = died(program);
    expect(finding).toMatchObject({ id: "oom-fragmentation", site: { line: 5 } });
    expect(finding.fixes[0]).toBe("export PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True");
  });

  it("not fragmentation, with the same gaps, in a forward pass that was not seen to its end", () => {
    const program = new Program();
    for (let at = 0; at < 15; at++) hold(program, 5, 256 * MIB, GIB, "activation");
    program.fail(9, 2 * GIB, GIB);
    const finding = died(program);
    expect(finding).toMatchObject({ id: "oom-capacity", needIsLowerBound: true });
    expect(finding.fixes.at(-1)).toContain("vramscope plan -- python train.py");
  });

  it("the size given to --capacity, which the command that measures keeps", () => {
    const program = new Program();
    program.timeline.devices[0].realBytes = 80 * GIB;
    hold(program, 3, 15 * GIB, 15 * GIB, "activation");
    program.fail(9, 2 * GIB, GIB);
    const finding = died(program);
    expect(finding.title).toContain("the 16 GiB of --capacity");
    expect(textOf(finding)).toMatch(/The card has 80 GiB[\s\S]*vramscope plan --capacity 16384MiB --/);
  });

  it("another process, which is named", () => {
    const program = new Program();
    hold(program, 3, 3 * GIB);
    program.fail(9, 2 * GIB, GIB, [{ pid: 4242, bytes: 12 * GIB }]);
    const finding = died(program);
    expect(finding.id).toBe("oom-other-process");
    expect(textOf(finding)).toContain("pid 4242 12 GiB");
  });

  it("the program's own limit, and not the neighbours, where the card has room", () => {
    const program = new Program();
    program.note("training", { memoryFractions: { 0: 0.25 } });
    hold(program, 3, 3 * GIB);
    program.fail(9, 2 * GIB, 5 * GIB, [{ pid: 4242, bytes: 8 * GIB }]);
    const finding = died(program);
    expect(finding.id).toBe("oom-capacity");
    expect(textOf(finding)).toContain("limit of 4 GiB");
  });

  it("one huge request", () => {
    const program = new Program();
    hold(program, 3, GIB);
    program.fail(9, 400 * GIB, 15 * GIB);
    expect(died(program).id).toBe("oom-huge-request");
  });

  it.each([
    ["a leak that filled it", 384 * MIB, 0, "oom-leak"],
    ["not a leak that took little", MIB, 15 * GIB, "oom-capacity"],
  ])("%s", (_, leaked, model, cause) => {
    const program = new Program();
    if (model) hold(program, 3, model);
    for (let step = 0; step < 40; step++) {
      hold(program, 7, leaked);
      program.step();
    }
    program.fail(9, 2 * GIB, 900 * MIB);
    expect(died(program).id).toBe(cause);
  });
});

describe("a request of the driver's own gets no size and no need", () => {
  function unsized(program: Program) {
    const finding = died(program);
    expect(textOf(finding)).toContain("A request of unknown size failed at train.py:9");
    expect(textOf(finding)).not.toMatch(/\b0 B|needs|chunks/);
    expect(finding).not.toHaveProperty("needBytes");
    return finding;
  }

  it("when another process leaves no room for a context", () => {
    const program = new Program();
    program.fail(9, 0, 40 * MIB, [{ pid: 4242, bytes: 15 * GIB }]);
    expect(unsized(program).id).toBe("oom-other-process");
  });

  it("when a context fails on an empty card, which nothing is said to have filled", () => {
    const program = new Program();
    program.fail(9, 0, 16 * GIB - 4 * MIB);
    const finding = unsized(program);
    expect(finding.title).toContain("no context could be made");
    expect(textOf(finding)).toContain("the card had 16 GiB free");
  });

  it("when tensors leave no room for a launch", () => {
    const program = new Program();
    hold(program, 3, 16 * GIB - 8 * MIB);
    program.fail(9, 0, 8 * MIB);
    expect(unsized(program).fixes).toEqual([expect.stringContaining("holds 16 GiB: train.py:3")]);
  });

  it("when the program goes on", () => {
    const program = new Program();
    hold(program, 3, GIB);
    program.fail(9, 0, 8 * MIB);
    expect(textOf(only(findingsOf(program.run(0)), "oom-survived"))).toContain("It was of unknown size");
  });
});

it("keeps the limit and the need of a sized request from a program that is named driver", () => {
  const program = new Program();
  program.fail(9, 20 * GIB, 15 * GIB);
  program.timeline.ooms[0].owner = "driver";
  expect(textOf(died(program))).toMatch(/The limit is the card.*it needs 20 GiB/);
});

it("blames the host's OOM killer, even where no GPU was used", () => {
  const findings = findingsOf({
    ...new Program().run(),
    timelines: [],
    exit: { code: null, signal: "SIGKILL", hostOomKill: true },
  });
  expect(findings).toMatchObject([{ id: "oom-host", severity: "error" }]);
});

it("names the line that held the most tensors when the host's OOM killer came", () => {
  const program = new Program();
  program.timeline.devices = [{ index: 0, api: "cpu", name: "CPU", uuid: null, totalBytes: null }];
  program.make(3, GIB);
  program.make(4, 9 * GIB);
  const [finding] = findingsOf({ ...program.run(), exit: { code: null, signal: "SIGKILL", hostOomKill: true } });
  expect(finding.id).toBe("oom-host");
  expect(finding.fixes[0]).toContain("holds 9 GiB: train.py:4");
});

describe("a failure that the program got over is a note", () => {
  const recovering = () => {
    const program = new Program();
    hold(program, 3, 15 * GIB);
    program.fail(9, 4 * GIB, GIB);
    program.fail(9, 2 * GIB, GIB);
    return program;
  };

  it("when it ends well", () => {
    const findings = findingsOf(recovering().run(0));
    expect(findings).toMatchObject([{ id: "oom-survived", severity: "note" }]);
    expect(textOf(findings[0])).toMatch(/2 requests.*\n.*4 GiB, at train\.py:9/);
  });

  it("when it later dies of something else", () => {
    const program = recovering();
    program.timeline.exception = { type: "KeyError", text: "KeyError: 'lr'" };
    expect(findingsOf(program.run(1)).map(({ id }) => id)).toEqual(["oom-survived"]);
  });

  it("beside the later one that killed it", () => {
    const program = recovering();
    program.work(10);
    program.fail(11, 3 * GIB, GIB);
    program.timeline.exception = OUT_OF_MEMORY;
    const findings = findingsOf(program.run(1));
    expect(only(findings, "oom-capacity").site?.line).toBe(11);
    expect(withId(findings, "oom-survived")).toHaveLength(1);
  });
});
