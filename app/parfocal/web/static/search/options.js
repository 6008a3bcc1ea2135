// A search's options: read from the address, and changed by navigating.

import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { counted, METHODS, number, words } from "../lib/format.js";
import { chip, failure, loading, menu, select, toggle } from "../lib/parts.js";
import { boxText, navigate, params, parseBox } from "../lib/url.js";

const FIELDS = ["site", "diagnosis", "stain", "preparation"];
const LIKE_THE_QUERY = ["stain", "preparation"];
const EXCLUSIONS = { patient: "This patient", institution: "Institution", slide: "This slide" };

/** Until the address says otherwise, with `any`, a slide is compared with those stained and prepared like it. */
function filterValues(field, slide) {
  const chosen = params().getAll(field);
  const isImplied = LIKE_THE_QUERY.includes(field) && slide?.[field] && !params().getAll("any").includes(field);
  return chosen.length || !isImplied ? chosen : [slide[field]];
}

function setFilters(changes) {
  const cleared = Object.keys(changes).filter((field) => LIKE_THE_QUERY.includes(field));
  navigate({ ...changes, any: [...new Set([...params().getAll("any"), ...cleared])] });
}

export const clearFilters = () => setFilters(Object.fromEntries(FIELDS.map((field) => [field, null])));

export const exampleText = (hit) => [hit.slide.id, boxText(hit.region)].filter(Boolean).join("_");

export function readOptions(query) {
  const filters = FIELDS.map((field) => [field, filterValues(field, query.slide)]);
  const examples = params()
    .getAll("like")
    .map((text) => text.split("_"));
  return {
    method: query.byPatches ? null : params().get("method"),
    magnifications: params().get("m")?.split(",").map(Number),
    k: Number(params().get("k") ?? 10),
    exclude: query.slide ? (params().get("exclude") ?? "patient") : "slide",
    filters: Object.fromEntries(filters.filter(([, values]) => values.length)),
    like: examples.map(([id, box]) => ({ slide_id: id, region: parseBox(box) })),
    group: "patient",
  };
}

function magnificationToggles(query, used) {
  const flip = (each) => {
    const wanted = used.includes(each) ? used.filter((other) => other !== each) : [...used, each];
    if (wanted.length) navigate({ m: wanted.sort((a, b) => a - b).join(",") });
  };
  const toggles = query.magnifications.map((each) =>
    toggle(`${each}×`, used.includes(each), () => flip(each), { dataset: { key: `at ${each}` } }),
  );
  const group = h("div.segments", { role: "group", "aria-label": "Magnifications to search" }, toggles);
  return h("div.field", h("span", "Magnifications"), group);
}

function filterMenu(filters) {
  const body = h("div.stack", loading());
  const node = menu("Add filter", body);
  node.classList.add("filters");
  node.firstChild.dataset.key = "add filter";
  async function draw() {
    const { facets } = await api("/archive/facets", { query: { status: "ready", ...filters } });
    const choices = FIELDS.map((field) => {
      const values = facets[field].filter(({ value }) => value && !filters[field]?.includes(value));
      const texts = values.map(({ value, count }, place) => [place + 1, `${value} (${number(count)})`]);
      const add = (place) => setFilters({ [field]: [...(filters[field] ?? []), values[place - 1].value] });
      return values.length > 0 && select(words(field), { 0: "Choose…", ...Object.fromEntries(texts) }, 0, add);
    });
    fill(body, choices.some(Boolean) ? choices : h("p.muted", "There are no other labels to filter by."));
  }
  node.addEventListener("toggle", () => node.open && draw().catch((error) => fill(body, failure(error))));
  return node;
}

/** `reply` says what the server chose where the address names nothing. */
export function controls(query, options, reply, advice) {
  const methods = Object.fromEntries(advice.methods.map((method) => [method, METHODS[method]]));
  const method = options.method ?? reply?.method ?? advice.default_method;
  const without = (field, value) => () =>
    setFilters({ [field]: options.filters[field].filter((each) => each !== value) });
  const chips = Object.entries(options.filters).flatMap(([field, values]) =>
    values.map((value) => chip(value || `No ${field}`, without(field, value))),
  );
  const refinement = `Like ${counted(options.like.length, "ticked hit")}`;
  return [
    h(
      "div.options",
      magnificationToggles(query, options.magnifications ?? reply?.magnifications ?? query.magnifications),
      !query.byPatches && select("Compare by", methods, method, (value) => navigate({ method: value })),
      query.slide && select("Leave out", EXCLUSIONS, options.exclude, (value) => navigate({ exclude: value })),
    ),
    h(
      "div.row.wrap.chips",
      chips,
      options.like.length > 0 && chip(refinement, () => navigate({ like: null })),
      filterMenu(options.filters),
    ),
  ];
}
