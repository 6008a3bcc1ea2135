// Resumable uploads, each followed until its slide can be searched.

import { api, apiUrl, csrfHeader, isPassing, request } from "../lib/api.js";
import { fill, h, icon, load } from "../lib/dom.js";
import { PICTURE_TYPES } from "../lib/files.js";
import { percent } from "../lib/format.js";
import { button, progress, prose } from "../lib/parts.js";
import { followJob } from "../lib/waiting.js";

const CHUNK_BYTES = 64 * 2 ** 20; // Proxies often refuse larger bodies.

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
  if (!globalThis.tus) await load("/static/vendor/tus-js-client/tus.min.js");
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
    const link = (text) => h("a.button", { href: `/slides/${slide.id}` }, text);
    try {
      await followJob(job, ({ status, progress: share }) =>
        show(status === "queued" ? "Waiting to be indexed" : `Indexing, ${percent(share)}`, share),
      );
      const { error } = await api(`/slides/${slide.id}`);
      if (error) throw error;
      fill(state, h("span.good", "Ready to search"));
      fill(actions, link("Open"));
    } catch (error) {
      refuse(error, link("Fix"));
    }
    changed();
  }

  function refuse(error, remedy) {
    fill(state, h("span.bad", prose(error.message)));
    fill(actions, remedy);
  }

  function unsendable(error) {
    const search = PICTURE_TYPES.includes(file.type) && h("a.button", { href: "/image" }, "Search by a picture");
    refuse(error, isPassing(error) ? button("Retry", start) : search);
  }

  function start() {
    unsent += 1;
    show("Waiting");
    fill(actions);
    const sent = queue.then(() =>
      send(file, controller.signal, (share) => show(`Uploading, ${percent(share)}`, share)),
    );
    queue = sent.catch(() => {}).then(() => (unsent -= 1));
    sent.then(follow, unsendable);
  }

  start();
  return row;
}
