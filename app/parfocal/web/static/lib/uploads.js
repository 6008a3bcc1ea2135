// Resumable uploads, each followed until its slide can be searched.

import { api, apiUrl, csrfHeader, isPassing, poll, request } from "./api.js";
import { fill, h, icon, script } from "./dom.js";
import { percent } from "./format.js";
import { button, progress } from "./parts.js";

const CHUNK_BYTES = 64 * 2 ** 20; // Proxies often refuse larger bodies.

let library;
let queue = Promise.resolve();
let unsent = 0;

addEventListener("beforeunload", (event) => unsent && event.preventDefault());

function explained({ originalResponse: response }) {
  if (!response?.getHeader("Content-Type")?.includes("problem+json")) {
    return new Error("The upload was cut off. Retry to carry on from where it stopped.");
  }
  const { detail, status } = JSON.parse(response.getBody());
  return Object.assign(new Error(detail), { status });
}

/** Resolves with the finished upload's slide and job. */
async function send(file, signal, onProgress) {
  await (library ??= script("/static/vendor/tus-js-client/tus.min.js"));
  signal.throwIfAborted();
  const url = await new Promise((resolve, reject) => {
    const upload = new tus.Upload(file, {
      endpoint: apiUrl("/uploads"),
      headers: csrfHeader(),
      metadata: { filename: file.name },
      chunkSize: CHUNK_BYTES,
      removeFingerprintOnSuccess: true,
      onProgress: (sent, total) => onProgress(sent / total),
      onSuccess: () => resolve(upload.url),
      onError: (error) => reject(explained(error)),
    });
    signal.onabort = () => upload.abort(true).finally(() => reject(signal.reason));
    upload.findPreviousUploads().then(([earlier]) => {
      if (earlier) upload.resumeFromPreviousUpload(earlier);
      upload.start();
    });
  });
  signal.onabort = null;
  return (await request(url)).json();
}

/** A row that uploads `file` in its turn, and calls `changed` whenever the archive has changed. */
export function uploadRow(file, changed) {
  const [state, actions] = [h("span.row.state"), h("span.row")];
  const controller = new AbortController();
  const dismiss = () => (controller.abort(), row.remove());
  const close = button(icon("close"), dismiss, ".quiet", { "aria-label": `Cancel or dismiss ${file.name}` });
  const row = h("li.upload", h("strong.clip", file.name), state, actions, close);
  const show = (text, share) => fill(state, share != null && progress(share), h("span.muted", text));

  async function follow({ slide, job }) {
    changed();
    await poll(async () => {
      job = await api(`/jobs/${job.id}`);
      show(job.status === "queued" ? "Waiting to be indexed" : `Indexing, ${percent(job.progress)}`, job.progress);
      return ["queued", "running"].includes(job.status);
    }, 700);
    slide = await api(`/slides/${slide.id}`);
    fill(state, slide.error ? h("span.bad", slide.error.message) : h("span.good", "Ready to search"));
    fill(actions, h("a.button", { href: `/slides/${slide.id}` }, slide.error ? "Fix" : "Open"));
    changed();
  }

  function failed(error) {
    fill(state, h("span.bad", error.message));
    fill(actions, isPassing(error) && button("Retry", start));
  }

  function start() {
    unsent += 1;
    show("Waiting");
    fill(actions);
    const sent = queue.then(() =>
      send(file, controller.signal, (share) => show(`Uploading, ${percent(share)}`, share)),
    );
    queue = sent.catch(() => {}).then(() => (unsent -= 1));
    sent.then(follow).catch(failed);
  }

  start();
  return row;
}
