// How the program ended, and ending the same way.

import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { constants } from "node:os";
import { attempt } from "../util/attempt.js";
import { exitAtOnce, loadGlibc } from "../util/native.js";
import { SIGRTMIN } from "./signals.js";

/** One of the two is null. */
export type Ending = { code: number | null; signal: string | null };

const WNOHANG = 1;
const PR_SET_DUMPABLE = 4;
/** A worker thread gets no SIGCHLD, and so learns of the end only by asking. */
const ASK_MS = 250;

function signalName(number: number): string {
  const known = Object.entries(constants.signals).find(([, each]) => each === number)?.[0];
  const past = number - SIGRTMIN;
  return known ?? `SIGRTMIN${past > 0 ? "+" : ""}${past || ""}`;
}

const signalNumber = (name: string): number =>
  constants.signals[name as NodeJS.Signals] ?? SIGRTMIN + Number(name.slice("SIGRTMIN".length));

function loadWaitpid(): ((pid: number, status: Int32Array, options: number) => number) | null {
  return attempt(() => loadGlibc().func("int waitpid(int, void*, int)"));
}

/**
 * Node reports a death by a real-time signal as exit status 0, so the child is taken from it and waited for here.
 * Call this in the same turn as `spawn`, and use only the child's pid afterwards.
 */
export async function endingOf(child: ChildProcess): Promise<Ending> {
  const { pid, _handle: handle } = child as ChildProcess & { _handle?: { close?(): void } };
  const waitpid = loadWaitpid();
  if (!pid || !waitpid || !handle?.close) {
    const [code, signal] = await once(child, "exit");
    return { code, signal };
  }
  handle.close();
  return new Promise((resolve, reject) => {
    const status = new Int32Array(1);
    const ask = () => {
      const answer = waitpid(pid, status, WNOHANG);
      if (answer === 0) return;
      clearInterval(timer);
      process.off("SIGCHLD", ask);
      const number = status[0] & 0x7f;
      if (answer < 0) reject(new Error("something else in this process took the program's exit status"));
      else resolve(number ? { code: null, signal: signalName(number) } : { code: status[0] >> 8, signal: null });
    };
    const timer = setInterval(ask, ASK_MS);
    process.on("SIGCHLD", ask);
    ask();
  });
}

/**
 * Ends this process as the program ended. It goes through libc, because Node would undo what the program did to the
 * terminal, ignores some signals, and would leave a core dump of its own over the program's.
 */
export function endLike({ code, signal }: Ending): never {
  const number = signal ? signalNumber(signal) : 0;
  const status = code ?? 128 + number;
  try {
    if (number) {
      const libc = loadGlibc();
      libc.func("int prctl(int, unsigned long)")(PR_SET_DUMPABLE, 0);
      libc.func("void* signal(int, void*)")(number, null);
      libc.func("int raise(int)")(number);
    }
    exitAtOnce(status);
  } catch {
    if (signal) process.removeAllListeners(signal).kill(process.pid, number);
  }
  process.exit(status);
}
