// What a person can do about a slide that was not indexed, offered where its fault is shown.

import { api, may } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button, dialog, toast } from "../lib/parts.js";

const SCALE_FAULTS = ["unknown_scale", "too_coarse", "no_tissue"];
const DOUBTS = ["content_changed", "metadata_conflict"];

/** A field for a number, which may have a decimal comma. `scaleOf` reads it. */
export const SCALE_INPUT = {
  inputmode: "decimal",
  pattern: "\\s*[0-9]*[.,]?[0-9]+\\s*",
  title: "A number: about 0.25 for a 40× scan and 0.5 for 20×",
};

export const scaleOf = (input) => (input.value ? Number(input.value.replace(",", ".")) : null);

function scaleForm(slide, done) {
  const input = h("input.short", {
    ...SCALE_INPUT,
    required: true,
    placeholder: slide.mpp ?? "0.25",
    "aria-label": `Micrometres per pixel of ${slide.name}`,
  });
  async function onsubmit(event) {
    event.preventDefault();
    const json = { mpp: scaleOf(input) };
    await api(`/slides/${slide.id}`, { method: "PATCH", json }).then(done, (error) => toast(error.message));
  }
  return h("form.row", { onsubmit }, input, h("span.muted", "µm/px"), h("button.primary", "Set scale"));
}

function askToRemove(slide, removed) {
  async function remove() {
    await api(`/slides/${slide.id}`, { method: "DELETE" });
    asking.close();
    removed();
  }
  const effects =
    "Its details are erased, and so is its file if it was uploaded. A file in a folder is left alone, and later " +
    "scans pass over it. This cannot be undone.";
  const choices = h("div.row", button("Keep it", () => asking.close()), button("Remove it", remove, ".primary"));
  const asking = dialog(`Remove ${slide.name}?`, h("p", effects), choices);
}

/** `job` is the slide's failed job, if it is known. `done` runs after a fix, and `removed` if the slide is gone. */
export function fixes(slide, job, done, removed = done) {
  const post = (path) => () => api(path, { method: "POST" }).then(done);
  const code = slide.error?.code;
  if (!may("integration")) return h("span.muted.small", "Ask an administrator to fix this.");
  return [
    SCALE_FAULTS.includes(code) && scaleForm(slide, done),
    DOUBTS.includes(code) && button("The details are still right", post(`/slides/${slide.id}/confirm`)),
    job && may("admin") && code !== "unknown_scale" && button("Retry", post(`/jobs/${job.id}/retry`)),
    may("admin") && !Object.keys(slide.patches).length && button("Remove", () => askToRemove(slide, removed)),
  ];
}
