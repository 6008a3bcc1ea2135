// A slide's name and particulars above its viewer, and the dialog that shows or edits them all.

import { api, may } from "../lib/api.js";
import { diagnosis, joined } from "../lib/cards.js";
import { fill, h } from "../lib/dom.js";
import { number, words } from "../lib/format.js";
import { button, dialog, notice } from "../lib/parts.js";
import { queryString } from "../lib/url.js";
import { SCALE_INPUT, scaleOf } from "./fixes.js";

const FIELDS = ["diagnosis", "site", "patient", "accession", "stain", "preparation", "institution"];

/** Votes add up only between equal diagnoses, so a field offers the archive's own spellings. */
async function suggest(form) {
  const { facets } = await api("/archive/facets");
  for (const name of FIELDS.filter((each) => each in facets)) {
    const options = facets[name].map(({ value }) => h("option", { value }));
    form.append(h("datalist", { id: `known-${name}` }, options));
    form.elements[name].setAttribute("list", `known-${name}`);
  }
}

/** Only what differs: a scale that is sent is a reason to index the slide again. */
function changes(slide, { elements }) {
  const edited = FIELDS.filter((name) => elements[name].value !== elements[name].defaultValue);
  const mpp = scaleOf(elements.mpp);
  return {
    ...Object.fromEntries(edited.map((name) => [name, elements[name].value])),
    ...(mpp !== slide.mpp && { mpp }),
  };
}

function showDetails(slide) {
  const readonly = !may("integration");
  const common = { readonly, maxlength: 500, autocomplete: "off" };
  const field = (name, label, more) =>
    h("label.field", h("span", label), h("input", { name, value: slide[name], ...common, ...more }));
  const fault = h("div", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    const json = changes(slide, form);
    if (!Object.keys(json).length) return node.close();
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
    ...FIELDS.map((name) => field(name, words(name), { autofocus: name === "diagnosis" })),
    field("mpp", "µm per pixel", SCALE_INPUT),
  ];
  const end = h("div.spread", h("p.muted.small", facts), !readonly && h("button.primary", "Save"));
  const form = h("form.stack", { onsubmit }, h("div.form-grid", fields), fault, end);
  const node = dialog(slide.name, form);
  if (!readonly) suggest(form).catch(() => {}); // The form works without.
}

export function slideBar(slide, title = h("h1.clip", { title: slide.name }, slide.name)) {
  const particulars = joined(slide.site, slide.stain, slide.preparation, slide.patient);
  const caseLink = {
    href: `/case${queryString({ accession: slide.accession, slide: slide.id })}`,
    title: "Open the case",
  };
  return h(
    "div.slide-bar",
    title,
    diagnosis(slide),
    h("span.clip.muted.particulars", { title: particulars }, particulars),
    slide.accession && h("a.clip.accession", caseLink, slide.accession),
    button(may("integration") ? "Edit" : "Details", () => showDetails(slide), ".quiet"),
  );
}
