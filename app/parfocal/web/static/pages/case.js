// Where a link from the laboratory system arrives: one case, its slides, and the slides that look like each.

import { api } from "../lib/api.js";
import { diagnosis, isArriving, isSearchable, joined, slideCard, thumbnail } from "../lib/cards.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { empty, failure, loading, notice, statusBadge } from "../lib/parts.js";
import { params, remember } from "../lib/url.js";
import { latest, poll } from "../lib/waiting.js";
import { similarSlides } from "../search/similar.js";

const REFRESH_MS = 5000;

export default async function (main) {
  const accession = params().get("accession")?.trim();
  const page = h("div.page");
  fill(main, page);
  setTitle(accession ? `Case ${accession}` : "Case");
  if (!accession) return fill(page, empty("This link names no case", "It should end in ?accession= and the number."));

  const similar = h("section.stack", { "aria-live": "polite" });
  const nextSearch = latest();
  let chosenId = params().get("slide");
  let shownCase, searched;

  function choose(slide) {
    chosenId = slide.id;
    for (const tile of page.querySelectorAll(".case-slide")) tile.ariaPressed = String(tile.dataset.id === slide.id);
    const state = `${slide.id} ${slide.status}`;
    if (state === searched) return;
    searched = state;
    showSimilar(similar, slide, nextSearch());
  }

  await poll(async () => {
    const record = await api(`/cases/${encodeURIComponent(accession)}`).catch((error) => {
      if (error.code !== "case_not_found") throw error;
      return { accession, slides: [], mismatched_slides: [], unknown: true };
    });
    const { slides } = record;
    if (JSON.stringify(record) !== shownCase) {
      shownCase = JSON.stringify(record);
      const tiles = slides.map((slide) => slideTile(slide, () => (remember({ slide: slide.id }), choose(slide))));
      const body = [h("h2", counted(slides.length, "slide")), h("div.case-slides", tiles), similar];
      fill(page, heading(record), slides.length ? body : noSlides(record), mismatches(record));
      const chosen = slides.find(({ id }) => id === chosenId) ?? slides.find(isSearchable) ?? slides[0];
      if (chosen) {
        choose(chosen);
        const tile = tiles[slides.indexOf(chosen)];
        tile.parentNode.scrollLeft = tile.offsetLeft - tile.parentNode.clientWidth / 2;
      }
    }
    return !slides.length || slides.some(isArriving);
  }, REFRESH_MS);
}

function heading(record) {
  const patient = record.patient && (record.issuer ? `${record.patient} (${record.issuer})` : record.patient);
  const facts = joined(patient && `Patient ${patient}`, record.site, record.institution);
  const label = record.status !== "cancelled" && h("strong", record.diagnosis);
  const result = record.status && h("div.row.case-result", label, h("span.badge", record.status));
  return h("div.page-head", h("div", h("h1", `Case ${record.accession}`), h("p.muted", facts)), result);
}

function slideTile(slide, onclick) {
  const attributes = { type: "button", onclick, dataset: { id: slide.id } };
  const detail = slide.status === "ready" ? slide.stain : statusBadge(slide.status);
  return h(
    "button.case-slide",
    attributes,
    thumbnail(slide),
    h("span.clip", slide.name),
    h("span.small.muted", detail),
  );
}

function noSlides(record) {
  return record.unknown
    ? empty("Parfocal does not know this case yet", "Nothing has come with this number. This page updates by itself.")
    : empty("No slides yet", "The case's scans have not arrived. This page updates when they do.");
}

function mismatches({ mismatched_slides: slides }) {
  if (!slides.length) return null;
  const text =
    "These carry this accession number but name another patient, so they are not treated as part of the case.";
  return h("section.stack", h("h2", "Slides of another patient"), notice(text), h("div.grid", slides.map(slideCard)));
}

async function showSimilar(section, slide, signal) {
  const open = h("a.button", { href: `/slides/${slide.id}` }, "Open in the viewer");
  const head = h(
    "div.spread",
    h("div", h("h2", `Similar to ${slide.name}`), slide.diagnosis && diagnosis(slide)),
    open,
  );
  if (!isSearchable(slide)) {
    const why = isArriving(slide) ? loading("This slide is being indexed…") : notice(slide.error?.message);
    return fill(section, head, why);
  }
  fill(section, head, loading("Searching…"));
  const retry = () => showSimilar(section, slide, signal);
  const found = await similarSlides(slide, signal).catch((error) => failure(error, retry));
  if (!signal.aborted) fill(section, head, found);
}
