// A slide's name and particulars above its viewer, and the dialog that shows or edits them all.

import { api, may } from "../lib/api.js";
import { diagnosis, joined } from "../lib/cards.js";
import { fill, h } from "../lib/dom.js";
import { number, words } from "../lib/format.js";
import { button, dialog, notice } from "../lib/parts.js";

const FIELDS = ["diagnosis", "site", "patient", "accession", "stain", "preparation", "institution"];

function showDetails(slide) {
  const readonly = !may("integration");
  const field = (name, label, value) =>
    h("label.field", h("span", label), h("input", { name, value, readonly, maxlength: 500, autocomplete: "off" }));
  const fault = h("div", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    const edited = [...event.target.querySelectorAll("input")].filter((input) => input.value !== input.defaultValue);
    const value = ({ name, value }) => (name === "mpp" ? value.replace(",", ".") : value);
    const json = Object.fromEntries(edited.map((input) => [input.name, value(input)]));
    await api(`/slides/${slide.id}`, { method: "PATCH", json }).then(
      () => location.reload(),
      (error) => fill(fault, notice(error.message, "error")),
    );
  }
  const facts = joined(
    slide.format,
    slide.width && `${number(slide.width)} × ${number(slide.height)} px`,
    slide.quality.tissue_mm2 && `${+slide.quality.tissue_mm2.toPrecision(3)} mm² of tissue`,
    ...Object.entries(slide.attributes).map(([name, text]) => `${name}: ${text}`),
  );
  const fields = [
    ...FIELDS.map((name) => field(name, words(name), slide[name])),
    field("mpp", "µm per pixel", slide.mpp),
  ];
  const end = h("div.spread", h("p.muted.small", facts), !readonly && h("button.primary", "Save"));
  dialog(slide.name, h("form.stack", { onsubmit }, h("div.form-grid", fields), fault, end));
}

export function slideBar(slide, title = h("h1.clip", { title: slide.name }, slide.name)) {
  const particulars = joined(slide.site, slide.stain, slide.preparation, slide.accession, slide.patient);
  return h(
    "div.slide-bar",
    title,
    diagnosis(slide),
    h("span.clip.muted.particulars", { title: particulars }, particulars),
    button("Details", () => showDetails(slide), ".quiet"),
  );
}
