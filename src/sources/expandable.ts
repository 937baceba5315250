// Some builds of PyTorch accept expandable_segments and ignore it, and a program can switch it by itself.
import type { Timeline } from "../model/timeline.js";
import { allocConfOf, allocConfWith } from "../util/alloc-conf.js";

/** Makes the timeline's settings agree with the segments that PyTorch made, and notes a setting that it ignored. */
export function settleExpandable({ environment, notes }: Timeline, expanded: boolean): void {
  if (allocConfOf({ environment }).expandable === expanded) return;
  const variable = "PYTORCH_CUDA_ALLOC_CONF" in environment ? "PYTORCH_CUDA_ALLOC_CONF" : "PYTORCH_ALLOC_CONF";
  if (!expanded) notes.push({ tick: 0, topic: "expandable-ignored", data: variable });
  environment.PYTORCH_CUDA_ALLOC_CONF = allocConfWith(environment, "expandable_segments", expanded ? "True" : "False");
}
