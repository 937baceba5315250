// The failed requests of a process: the one that ended it, and those that it got over.

import { ledgerTotal } from "../../measure/ledger/moment.js";
import type { Analysed } from "../../measure/run.js";
import { firstBornFrom, type Subject } from "../../measure/subject.js";
import type { Draft } from "../../model/fix.js";
import { shapeFields } from "../../model/shapes.js";
import type { OutOfMemory } from "../../model/timeline.js";
import { largest } from "../../util/collections.js";
import { counted, quoted, requestWords } from "../../words/phrases.js";
import { findCause } from "../causes/registry.js";
import { ledgerLine, lineEvidence, shrinkLine, topLines } from "./shares.js";

export { postMortem } from "./post-mortem.js";

const SAYS_OUT_OF_MEMORY =
  /OutOfMemory|out of memory|RESOURCE_EXHAUSTED|ResourceExhausted|ALLOC_FAILED|MemoryAllocation|can.t allocate memory/i;
/** A program that makes more blocks than this after a failure has got over it. */
const MOST_BLOCKS_WHILE_EXITING = 16;

/** The failure that ended the process, if one on this device did. */
export function fatalOom({ run, timeline, device }: Subject): OutOfMemory | undefined {
  const last = timeline.ooms.at(-1);
  if (last?.device !== device.index) return undefined;
  const madeSince = firstBornFrom(timeline, timeline.endTick + 1) - firstBornFrom(timeline, last.tick);
  if (timeline.exception)
    return SAYS_OUT_OF_MEMORY.test(`${timeline.exception.type} ${timeline.exception.text}`) ? last : undefined;
  const failed = run.exit === null || run.exit.code !== 0;
  return failed && madeSince <= (run.exit === null ? 0 : MOST_BLOCKS_WHILE_EXITING) ? last : undefined;
}

/** The failures that the program caught and got over. */
export function survivedFinding({ timeline, device }: Subject, fatal?: OutOfMemory): Draft | null {
  // Failures with no allocation between them and the fatal one are its retries.
  const isRetry = (oom: OutOfMemory) =>
    fatal && firstBornFrom(timeline, oom.tick) === firstBornFrom(timeline, fatal.tick);
  const survived = timeline.ooms.filter((oom) => oom.device === device.index && !isRetry(oom));
  const worst = largest(survived, ({ bytes }) => bytes);
  if (!worst) return null;
  const site = timeline.stacks.siteOf(worst.stack);
  return {
    id: "oom-survived",
    severity: "note",
    title: `${counted(survived.length, "request")} for memory failed, and the program went on`,
    evidence: [
      `${survived.length > 1 ? "The largest" : "It"} was ${requestWords({ ...worst, ...shapeFields(worst.shape) })}, at ${quoted(site)}`,
    ],
    fixes: [],
    ...(site && { site }),
  };
}

/** A killed process makes no failing request, and it is not known how much of its memory was tensors. */
export function hostOomFinding({ run, processes }: Analysed): Draft[] {
  if (!run.exit?.hostOomKill) return [];
  const { title, why, fixes } = findCause("oom-host");
  const evidence = ["The kernel's out-of-memory killer ended the program with SIGKILL.", why];
  const finding: Draft = { id: "oom-host", severity: "error", cause: "oom-host", title, evidence, fixes };
  const onCpu = processes.flatMap(({ devices }) => devices.filter(({ device }) => device.api === "cpu"));
  const ledger = largest(onCpu, ({ report }) => ledgerTotal(report.end))?.report.end;
  const [top] = ledger ? topLines(ledger) : [];
  if (!ledger || !top) return [finding];
  evidence.push(`${ledgerLine(ledger)} Only tensors are counted here.`, ...lineEvidence(ledger));
  return [{ ...finding, ledger, fixes: [shrinkLine(top), ...fixes] }];
}
