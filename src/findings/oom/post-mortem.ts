// The finding for the request that ended a process: its cause, the limit that it hit, and the change to make.

import type { Site } from "../../contract/index.js";
import type { Trends } from "../../measure/growth/index.js";
import { makesWeights } from "../../measure/kept.js";
import { ledgerTotal } from "../../measure/ledger/moment.js";
import { rowBytes, type Subject } from "../../measure/subject.js";
import { Trait } from "../../measure/traits.js";
import type { Draft, Fix } from "../../model/fix.js";
import { POOLS_BY_OWNER, TORCH } from "../../model/frameworks.js";
import { isRowInUse } from "../../model/row-kinds.js";
import { shapeFields } from "../../model/shapes.js";
import type { OutOfMemory } from "../../model/timeline.js";
import { formatSize, MIB } from "../../util/size.js";
import { ownerName, roleLabel } from "../../words/labels.js";
import { limitWords, place, requestWords } from "../../words/phrases.js";
import { type Blaming, pileOf } from "../blamed.js";
import { findCause } from "../causes/registry.js";
import type { Leak } from "../leak/leak.js";
import { grownBefore } from "../peak/outlier.js";
import { measureWholeStep, type Plan } from "../plan/index.js";
import { causeOf, type Failure, failureOf, hasGaps } from "./cause.js";
import type { Culprit } from "./culprits.js";
import { fragmentation } from "./fragmentation.js";
import { ledgerLine, lineEvidence, SHOWN, sharesOf, shrinkLine, topLines, WORTH_SHARE } from "./shares.js";

/** `says` follows "Out of GPU memory: ". */
type Verdict = Pick<Draft<"oom">, "evidence" | "fixes" | "holder"> & {
  id: NonNullable<Draft<"oom">["cause"]>;
  says: string;
  site?: Site | null;
};

const LOOK_AT_THE_CARD = ["See which processes use the GPU: vramscope status", "Check the driver: vramscope doctor"];

function othersLines({
  oom: { others, unidentified, cardFreeBytes, bytes: request },
  room,
  ledger,
}: Failure): string[] {
  if (room.limit.kind === "fraction") return [];
  const sorted = others.toSorted((a, b) => b.bytes - a.bytes);
  const listed = sorted.slice(0, SHOWN).map(({ pid, bytes }) => `pid ${pid} ${formatSize(bytes)}`);
  if (sorted.length > SHOWN) listed.push(`${sorted.length - SHOWN} more`);
  const lines = listed.length > 0 ? [`Other processes on the card: ${listed.join(", ")}.`] : [];
  if (!unidentified) return lines;
  const rest = cardFreeBytes === null ? 0 : (room.limit.bytes ?? 0) - cardFreeBytes - ledgerTotal(ledger) - room.others;
  const size = rest >= request ? ` ${formatSize(rest)} of the card is neither free nor counted here.` : "";
  return [
    ...lines,
    `The driver lists processes by other pids than they have here, as in a container, and ${unidentified} of them could be this one, so ${unidentified > 1 ? "none of them is" : "it is not"} blamed.${size} To tell them apart, start the container with --pid=host.`,
  ];
}

const needWords = ({ need, isLowerBound }: Failure): string => `${isLowerBound ? "at least " : ""}${formatSize(need)}`;

/** The limit, and the need beside the room that it leaves. */
function limitLine(failure: Failure): string {
  const { subject, oom, room, plan, isLowerBound } = failure;
  const { kind, bytes } = room.limit;
  if (!oom.bytes) {
    const free = oom.cardFreeBytes === null ? "" : ` Just after, the card had ${formatSize(oom.cardFreeBytes)} free.`;
    return `The driver doesn't say how much it takes for a context, or for a kernel's code and stack.${free}`;
  }
  const { totalBytes, realBytes } = subject.device;
  const left = `${formatSize(room.bytes)} for ${ownerName(oom.owner) || "the program"}`;
  const card = `The card has ${formatSize((kind === "capacity" ? realBytes : totalBytes) ?? 0)}`;
  const limit = {
    fraction: `The limit is the program's memory fraction, which allows ${left}. ${card}.`,
    capacity: `The limit is --capacity ${formatSize(bytes ?? 0)}, which leaves ${left}. ${card}.`,
    card:
      bytes === null
        ? "The file doesn't give the card's size, or what other processes held."
        : `The limit is the card, which has ${formatSize(bytes)} and leaves ${left}.`,
    pool: `The card had ${formatSize(oom.cardFreeBytes ?? 0)} free, so the pool has a limit of its own, such as a memory fraction.`,
    host: "The limit is the machine's RAM, or the share of it that this process may have. Only tensors are counted here.",
  }[kind];
  const unseen = isLowerBound ? ": it was not seen to its end" : "";
  return `${limit} ${plan || isLowerBound ? "The step needs" : "With the request, it needs"} ${needWords(failure)}${unseen}.`;
}

function byCulprit({ room }: Failure, { what, grows, kind, evidence, fixes, site, holder }: Culprit): Verdict {
  const fills = grows || kind.endsWith("graphs") || kind === "results" || kind === "concatenated";
  return {
    id: grows ? "oom-leak" : "oom-held",
    says: `${what} ${fills ? "filled" : "left too little of"} ${limitWords(room.limit)}`,
    evidence: grows ? [...evidence, "More room would only put the failure off."] : evidence,
    fixes,
    site,
    holder,
  };
}

/** What holds memory without being the cause, and what another pool holds unused. */
function sideFixes({ oom, room, ledger, culprits, plan }: Failure): string[] {
  const cached = oom.owner === TORCH ? 0 : rowBytes(ledger, TORCH, "cached");
  const worth = culprits.filter(
    ({ bytes, kind }) => bytes >= WORTH_SHARE * room.live && !(plan && kind === "variable"),
  );
  return [
    ...(cached >= Math.max(oom.bytes, MIB)
      ? [
          `PyTorch holds ${formatSize(cached)} unused, which others can't have. Before the failing line: torch.cuda.empty_cache()`,
        ]
      : []),
    ...worth.slice(0, 2).map(({ what, bytes, fixes }) => `To free ${formatSize(bytes)}, ${what}: ${fixes[0]}`),
  ];
}

/** The model was not complete, so its size is not known, and no fix is sure to be enough. */
function weightFixes({ device }: Subject, { shape }: OutOfMemory): string[] {
  const hasBf16 = (device.capability ?? 8) >= 8;
  const dtype = hasBf16 ? "torch.bfloat16" : "torch.float16";
  const halve = `${hasBf16 ? "Make" : "Unless they are to be trained, make"} the weights in 16 bits, which halves them: model.to(${dtype}) before it is moved, from_pretrained(..., dtype=${dtype}), or torch.set_default_dtype(${dtype}) before it is made`;
  return [
    ...(shape?.dtype === "float32" ? [halve] : []),
    "Take a smaller or quantized model, or spread it over several devices.",
  ];
}

/** Where no model's step can be planned, the lines themselves have to shrink. */
function lineFixes({ subject, oom, room, ledger }: Failure): string[] {
  if (makesWeights(subject, oom.stack)) return weightFixes(subject, oom);
  const [top] = topLines(ledger);
  if (top?.[1] > oom.bytes) return [shrinkLine(top)];
  if (!oom.bytes) return LOOK_AT_THE_CARD;
  const parts = room.bytes > room.live ? Math.ceil((2 * oom.bytes) / (room.bytes - room.live)) : 0;
  const failing = place(subject.timeline.stacks.lineOf(oom.stack));
  return [`Compute ${failing} in ${parts ? `${parts} or more ` : ""}chunks, and reduce each before the next.`];
}

function measuring({ room: { limit }, plan, isLowerBound }: Failure): Fix[] {
  if (!plan || !isLowerBound || limit.kind === "host") return [];
  return [measureWholeStep(limit.kind === "capacity" ? limit.bytes : null)];
}

/** The largest part of what was in use, where that has a role. */
function fillerOf({ subject, oom, room, ledger, ofModel }: Failure): string {
  if (makesWeights(subject, oom.stack)) return "the model's weights";
  if (ofModel > room.live / 2 || subject.traits[oom.stack] & Trait.optimizer)
    return subject.timeline.backwards.length > 0 ? "weights, gradients and optimizer state" : "the model's weights";
  const [[most] = []] = sharesOf({ ...ledger, rows: ledger.rows.filter(isRowInUse) });
  return ["activation", "kv-cache"].some((role) => roleLabel(role).name === most) ? `${most}` : "the work";
}

function byCapacity(failure: Failure): Verdict {
  const { subject, oom, room, ledger, plan, need, isLowerBound } = failure;
  const { limit } = room;
  const isOpen = isLowerBound && need <= room.bytes && hasGaps(failure);
  const gaps = `The pool's ${formatSize(room.idle)} of gaps would cover this request. That is fragmentation only if the rest of the step fits, ${isOpen ? "which is not known" : "and it doesn't"}.`;
  const needs =
    plan && need > (limit.bytes ?? Number.POSITIVE_INFINITY) ? `, and the step needs ${needWords(failure)}` : "";
  const planned = plan?.fixes ?? [];
  const outside = formatSize(ledgerTotal(ledger) - room.live - room.idle);
  return {
    id: limit.kind === "host" ? "oom-host" : "oom-capacity",
    says: `${fillerOf(failure)} filled ${limitWords(limit)}${needs}`,
    evidence: [
      ...grownBefore(subject.timeline, oom.device, oom.tick),
      ...lineEvidence(ledger),
      ...(hasGaps(failure) ? [gaps] : []),
      ...(plan?.wontHelp ?? []),
      ...(planned.length > 0 && limit.kind === "fraction"
        ? [`The fixes' peaks include the ${outside} outside the pool, which the fraction doesn't count.`]
        : []),
    ],
    fixes: [
      ...planned,
      ...sideFixes(failure),
      ...(planned.length > 0 ? [] : lineFixes(failure)),
      ...measuring(failure),
    ],
  };
}

/** The driver could not start, and no other process is known to be the reason. */
const WITHOUT_CONTEXT: Verdict = {
  id: "oom-capacity",
  says: "no context could be made, and the recording doesn't show why",
  evidence: [],
  fixes: LOOK_AT_THE_CARD,
};

function byHugeRequest(failure: Failure): Verdict {
  const { subject, oom, room, plan } = failure;
  const sizes = oom.shape?.sizes ?? [];
  const pair = sizes.find((size, at) => size === sizes[at + 1] && size === Math.max(...sizes));
  const isAttention = pair && sizes.length > 2 && sizes.at(-1) === pair;
  const forPairs = isAttention
    ? `If it is attention, scaled_dot_product_attention makes no ${pair} x ${pair} matrix.`
    : `If ${pair} x ${pair} pairs are not meant, it is a broadcast, such as (N, 1) with (N,): give both sides one shape.`;
  return {
    id: "oom-huge-request",
    says: `one request of ${formatSize(oom.bytes)} is larger than ${limitWords(room.limit)}`,
    evidence: [...grownBefore(subject.timeline, oom.device, oom.tick), "Freeing other memory can't help."],
    fixes: [...(pair ? [forPairs] : []), ...(plan?.fixes ?? []), ...lineFixes(failure)],
  };
}

function byOthers(failure: Failure): Verdict {
  const { oom, room, isLowerBound } = failure;
  const alone = `With the card to itself, it would have ${formatSize(room.bytes + room.others)}.`;
  return {
    id: "oom-other-process",
    says: `other processes are using ${formatSize(room.others)} of ${limitWords(room.limit)}`,
    evidence: [isLowerBound || !oom.bytes ? `${alone} Whether the whole step fits in that is not known.` : alone],
    fixes: [...findCause("oom-other-process").fixes, ...measuring(failure)],
  };
}

function byFragmentation({ subject, oom, room, callers }: Failure): Verdict {
  const { evidence, ...rest } = fragmentation(subject, oom, callers);
  return {
    id: "oom-fragmentation",
    says: `fragmentation. Within ${limitWords(room.limit)} there is room, but not in one piece`,
    evidence: [`The pool holds ${formatSize(room.idle)} that is not in use.`, ...evidence],
    ...rest,
  };
}

export function postMortem(subject: Subject, trends: Trends, oom: OutOfMemory, leaks: Leak[], known?: Plan): Blaming {
  const failure = failureOf(subject, trends, oom, leaks, known);
  const { ledger, room, plan, callers } = failure;
  const request = { ...shapeFields(oom.shape), bytes: oom.bytes, site: callers.lineOf(oom.stack) };
  const cause = causeOf(failure);
  const hasStarted = oom.bytes > 0 || ledgerTotal(ledger) > 0;
  const verdicts = {
    "oom-capacity": hasStarted ? byCapacity : () => WITHOUT_CONTEXT,
    "oom-huge-request": byHugeRequest,
    "oom-other-process": byOthers,
    "oom-fragmentation": byFragmentation,
  };
  const {
    id,
    says,
    evidence,
    fixes,
    site: blamed,
    holder,
  } = typeof cause === "string" ? verdicts[cause](failure) : byCulprit(failure, cause);
  const site = blamed ?? request.site;
  return {
    id,
    severity: "error",
    cause: id,
    title: `Out of ${room.limit.kind === "host" ? "system" : "GPU"} memory: ${says}`,
    evidence: [
      `A request ${requestWords(request)} failed at ${callers.describe(oom.stack)}`,
      limitLine(failure),
      ...evidence,
      ...(hasStarted ? [ledgerLine(ledger)] : []),
      ...othersLines(failure),
    ],
    fixes,
    ...(site && { site }),
    ...(holder && { holder }),
    framework: POOLS_BY_OWNER.get(oom.owner)?.framework,
    ledger,
    request,
    limit: room.limit,
    ...(oom.bytes > 0 && { needBytes: failure.need, needIsLowerBound: failure.isLowerBound }),
    ...(typeof cause !== "string" && { pile: pileOf(subject, cause.blocks) }),
    ...(plan &&
      typeof cause === "string" && {
        plan: plan.options,
        ...(plan.largestBatch && { largestBatch: plan.largestBatch }),
      }),
  };
}
