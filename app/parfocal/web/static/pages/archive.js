import { api, archive, latest, may, poll } from "../lib/api.js";
import { slideCard } from "../lib/cards.js";
import { fill, h, icon, onKeys, setTitle } from "../lib/dom.js";
import { fileButton, onDrop } from "../lib/files.js";
import { counted, number, words } from "../lib/format.js";
import { button, chip, empty, failure, loading } from "../lib/parts.js";
import { uploadRow } from "../lib/uploads.js";
import { navigate, onNavigation, params, remember } from "../lib/url.js";

const FACETS = ["site", "diagnosis", "stain", "status"];
const FIELDS = [...FACETS, "preparation", "institution", "patient", "accession"];
const PAGE_SLIDES = 60;
const FEW_VALUES = 7;

const filters = () => Object.fromEntries(FIELDS.map((field) => [field, params().getAll(field)]));
const query = () => ({ q: params().get("q"), ...filters() });
const valueText = (field, value) => (!value ? "Not stated" : field === "status" ? words(value) : value);
const isUnfinished = (slide) => ["queued", "indexing"].includes(slide.status);

function flip(field, value) {
  const chosen = params().getAll(field);
  navigate({ [field]: chosen.includes(value) ? chosen.filter((each) => each !== value) : [...chosen, value] });
}

function facet(field, counts, opened, redraw) {
  const chosen = params().getAll(field);
  const shown = counts.filter(({ value }, place) => opened.has(field) || place < FEW_VALUES || chosen.includes(value));
  if (!counts.some(({ value }) => value) && !chosen.length) return null;
  const choice = ({ value, count }) =>
    h(
      "label.choice",
      h("input", {
        type: "checkbox",
        checked: chosen.includes(value),
        onchange: () => flip(field, value),
        dataset: { key: `${field} ${value}` },
      }),
      h(value ? "span.grow" : "span.grow.muted", valueText(field, value)),
      h("span.number.muted", number(count)),
    );
  const more = () => (opened.add(field), redraw());
  return h(
    "fieldset",
    h("legend", words(field)),
    shown.map(choice),
    shown.length < counts.length && button(`${counts.length - shown.length} more`, more, ".link"),
  );
}

function nothing() {
  if (Object.values(query()).some((value) => value?.length)) {
    const clear = () => navigate(Object.fromEntries(["q", ...FIELDS].map((field) => [field, null])));
    return empty("No slide matches", "Try fewer words, or take a filter away.", button("Show all slides", clear));
  }
  const advice = may("integration")
    ? ["Drop slide files on this page, or index a folder on the server with ", h("code", "parfocal index FOLDER"), "."]
    : "Slides will appear here once an administrator has indexed them.";
  return empty("The archive is empty", advice);
}

export default async function (main) {
  setTitle("Archive");
  const [sidebar, total, chips] = [h("aside.facets"), h("span.muted"), h("div.row.wrap")];
  const [uploads, results, end] = [h("ul.uploads.card"), h("div", loading()), h("div.row.end")];
  const [nextList, nextFacets, opened] = [latest(), latest(), new Set()];
  let [slides, cursor, typing] = [[], null, null];

  async function drawFacets() {
    const reply = await api("/archive/facets", { query: query(), signal: nextFacets() });
    const draw = () =>
      fill(
        sidebar,
        FACETS.map((field) => facet(field, reply.facets[field], opened, draw)),
      );
    draw();
    fill(total, counted(reply.total, "slide"));
  }

  /** Lists `limit` slides after those that are `kept`. A card whose slide is unchanged stays as it is. */
  async function drawSlides(kept, limit) {
    const position = { limit, cursor: kept.length ? cursor : null };
    const page = await api("/slides", { query: { ...query(), ...position }, signal: nextList() });
    const cards = new Map(slides.map(({ card, ...slide }) => [JSON.stringify(slide), card]));
    const withCard = (slide) => ({ ...slide, card: cards.get(JSON.stringify(slide)) ?? slideCard(slide) });
    [slides, cursor] = [[...kept, ...page.items.map(withCard)], page.next_cursor];
    results.className = slides.length ? "grid" : "";
    fill(results, slides.length ? slides.map(({ card }) => card) : nothing());
    fill(end, cursor && button("Show more", () => drawSlides(slides, PAGE_SLIDES).catch(failed)));
    if (cursor) nearEnd.observe(end.firstChild);
  }

  function failed(error) {
    if (error.name === "AbortError") return;
    results.className = "";
    fill(results, failure(error, draw));
  }

  const load = (limit) => Promise.all([drawSlides([], limit), drawFacets()]).catch(failed);
  const refresh = () => load(Math.min(Math.max(slides.length, PAGE_SLIDES), 1000));
  const nearEnd = new IntersectionObserver(([{ isIntersecting, target }]) => isIntersecting && target.click());

  function draw() {
    if (document.activeElement !== text || !typing) text.value = params().get("q") ?? "";
    typing = null;
    const active = FIELDS.flatMap((field) => filters()[field].map((value) => [field, value]));
    fill(
      chips,
      active.map(([field, value]) => chip(`${words(field)}: ${valueText(field, value)}`, () => flip(field, value))),
    );
    return load(PAGE_SLIDES);
  }

  function oninput() {
    clearTimeout(typing);
    typing = setTimeout(() => {
      const change = { q: text.value.trim() || null };
      // One step of history for a search, not one for each letter.
      if (!params().has("q")) return navigate(change);
      remember(change);
      draw();
    }, 180);
  }

  const text = h("input.find", {
    type: "search",
    maxlength: 200,
    placeholder: "Name, accession, patient or diagnosis",
    "aria-label": "Search the archive",
    oninput,
  });
  const upload = (files) => uploads.append(...files.map((file) => uploadRow(file, refresh)));
  const mayUpload = may("integration") && archive.searches_pixels;
  if (mayUpload) onDrop("Drop slides to add them to the archive", upload);
  const head = h(
    "div.page-head",
    h("div.row.grow", text, total),
    mayUpload && fileButton([icon("upload"), "Upload slides"], { multiple: true }, upload),
  );
  fill(main, h("div.archive", sidebar, h("section.stack", head, chips, uploads, results, end)));
  onKeys({ "/": () => text.focus() });
  onNavigation(draw);
  await draw();
  poll(async () => {
    if (!slides.length || slides.some(isUnfinished)) await refresh();
    return true;
  }, 4000);
}
