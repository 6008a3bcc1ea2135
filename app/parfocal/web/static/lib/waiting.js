// Waiting for what changes on the server, and not for answers that came too late.

import { api, isPassing } from "./api.js";

/** Runs `step` now, and again while it returns true. It rests in a hidden tab, and outlasts a server's restart. */
export async function poll(step, ms = 1500) {
  for (let again = await step(); again;) {
    await new Promise((resume) => setTimeout(resume, ms));
    if (document.hidden) continue;
    let isStalled = false;
    again = await step().catch((error) => {
      if (!isPassing(error)) throw error;
      return (isStalled = true);
    });
    document.querySelector(".stalled").hidden = !isStalled;
  }
}

/** Calls `show` with the job until it ends. Resolves with its result, or throws why it has none. */
export async function followJob(job, show) {
  await poll(async () => {
    job = await api(`/jobs/${job.id}`);
    show(job);
    return ["queued", "running"].includes(job.status);
  }, 700);
  if (job.status !== "succeeded") throw new Error(job.error?.message ?? "The job was cancelled.");
  return job.result;
}

/** Gives each call a signal that the next call aborts, so that a slow answer never replaces a newer one. */
export function latest() {
  let controller;
  return () => {
    controller?.abort();
    controller = new AbortController();
    return controller.signal;
  };
}
