import type { LivePeak, Site, Tensor } from "../contract/index.js";
import type { Limit } from "../model/limit.js";
import { formatSize } from "../util/size.js";
import { roleLabel, siteName } from "./labels.js";

const MAX_SOURCE = 80;

/** "train.py:9" */
export const place = (site: Site | null | undefined): string => (site ? siteName(site) : "an unknown line");

/** The text of a line, without the comment at its end. A # or // inside a string, or Python's division, is no comment. */
export function codeOf({ source = "", file }: Site): string {
  const isPython = !/\.(c|cc|cpp|cxx|cu|cuh|h|hpp|cl|rs)$/.test(file);
  const tokens = source.matchAll(/"(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?|\s(#|\/\/)/g);
  const comment = [...tokens].find(([, mark]) => mark === (isPython ? "#" : "//"));
  return source.slice(0, comment?.index).trim();
}

/** "train.py:9  scores = model(batch)" */
export function quoted(site: Site | null | undefined): string {
  const source = site && codeOf(site);
  if (!source) return place(site);
  return `${place(site)}  ${source.length > MAX_SOURCE ? `${source.slice(0, MAX_SOURCE - 1)}…` : source}`;
}

export const capitalized = (text: string): string => text[0].toUpperCase() + text.slice(1);

/** "+2 MiB" */
export const signedSize = (bytes: number): string => (bytes > 0 ? "+" : "") + formatSize(bytes);

/** "1,234" */
export const formatCount = (count: number): string => count.toLocaleString("en-US");

export const counted = (count: number, noun: string): string =>
  `${formatCount(count)} ${noun}${count === 1 ? "" : "s"}`;

export function duration(seconds: number): string {
  if (seconds < 1) return "under a second";
  if (seconds < 120) return `${Math.round(seconds)} s`;
  if (seconds < 7200) return `${Math.round(seconds / 60)} min`;
  return seconds < 172_800 ? `${Math.round(seconds / 3600)} h` : counted(Math.round(seconds / 86_400), "day");
}

/** "the card's 8 GiB" */
export function limitWords({ kind, bytes }: Limit): string {
  if (bytes === null) return kind === "host" ? "the RAM" : kind === "pool" ? "the pool's own limit" : "the card";
  const size = formatSize(bytes);
  if (kind === "fraction") return `the memory fraction's limit of ${size}`;
  return kind === "capacity" ? `the ${size} of --capacity` : `the card's ${size}`;
}

export const roleWords = (role: string): string => roleLabel(role).name || "unknown role";

/** "float32 [8, 4096, 8000]", or "" where that is unknown. */
export const shapeText = ({ dtype, shape }: Pick<Tensor, "dtype" | "shape">): string =>
  shape ? `${dtype} [${shape.join(", ")}]` : "";

/** "for 1000 MiB (float32 [8, 4096, 8000])". A failed request has 0 bytes where its size was not given. */
export function requestWords(request: Omit<Tensor, "site">): string {
  if (!request.bytes) return "of unknown size";
  return `for ${formatSize(request.bytes)}${request.shape ? ` (${shapeText(request)})` : ""}`;
}

const PHASES = { forward: "forward pass", backward: "backward pass", optimizer: "optimizer's update" };

/** "in the backward pass of step 4", or "" where neither is known. */
export function whenInTraining({ step, phase }: Pick<LivePeak, "step" | "phase">): string {
  const number = step && `step ${formatCount(step)}`;
  if (!phase) return number ? `in ${number}` : "";
  return number ? `in the ${PHASES[phase]} of ${number}` : `in ${phase === "optimizer" ? "an" : "a"} ${PHASES[phase]}`;
}
