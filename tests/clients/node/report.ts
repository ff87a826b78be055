// The lines that the benchmark reads.

import { setTimeout as sleep } from "node:timers/promises";

const PAUSE = 100;

export function failed(role: string, error: unknown): void {
  const kind = error instanceof Error && error.name === "ReplyError" ? "reply" : "error";
  console.log(role, kind, JSON.stringify(String(error)));
}

/** A step that gives nothing has only waited. */
export async function repeat(role: string, step: () => Promise<unknown>, pause = PAUSE): Promise<never> {
  for (;;) {
    try {
      if (await step()) console.log(role, "ok");
      await sleep(pause);
    } catch (error) {
      failed(role, error);
      await sleep(PAUSE);
    }
  }
}
