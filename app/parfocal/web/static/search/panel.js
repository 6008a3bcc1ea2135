// The search beside a slide or a picture: its options, votes and hits.

import { api, download, isPassing } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { counted, took } from "../lib/format.js";
import { button, empty, failure, loading, notice } from "../lib/parts.js";
import { navigate, params } from "../lib/url.js";
import { latest } from "../lib/waiting.js";
import { hitList } from "./hits.js";
import { clearFilters, controls, exampleText, readOptions } from "./options.js";
import { remarks, votes } from "./votes.js";

const MOST_HITS = 100;
const MOST_EXAMPLES = 20;

function noHits(options) {
  const isFiltered = Object.keys(options.filters).length > 0;
  const excludes = options.exclude !== "slide";
  return empty(
    "No other slide to compare with",
    isFiltered || excludes ? "Widen the search, or add more slides to the archive." : "Add more slides to the archive.",
    isFiltered && button("Remove the filters", clearFilters),
    excludes && button("Include this patient", () => navigate({ exclude: "slide" })),
  );
}

/** Says, once it is known, that the archive is still filling. The hits stand without it. */
function backlog() {
  const node = h("div.stack");
  const show = ({ slides_left: left }) =>
    fill(node, left > 0 && notice(`${counted(left, "slide")} still to be indexed, so the hits may change.`, "info"));
  api("/jobs/summary").then(show, () => {});
  return node;
}

/** Tracks the hits that are ticked, and offers in `bar` to search with them. */
function ticking(bar) {
  const ticked = new Map(
    params()
      .getAll("like")
      .map((text) => [text.split("_")[0], text]),
  );
  function tick(hit, isTicked) {
    if (isTicked) ticked.set(hit.slide.id, exampleText(hit));
    else ticked.delete(hit.slide.id);
    const like = [...ticked.values()];
    const refine = button(
      like.length ? "More like these" : "Search without them",
      () => navigate({ like }),
      ".primary",
    );
    const isNew = like.join() !== params().getAll("like").join();
    const tooMany = like.length > MOST_EXAMPLES && h("span.muted", `Tick at most ${MOST_EXAMPLES}.`);
    fill(bar, isNew && [h("span", `${like.length} ticked`), tooMany || refine]);
  }
  return { tick, isTicked: (hit) => ticked.has(hit.slide.id) };
}

export class SearchPanel {
  heading = h("div.stack");
  extra = h("div.stack");
  reply = null;
  #controls = h("div.stack");
  #results = h("div.stack.results");
  #bar = h("div.spread.refine");
  #next = latest();
  #advice = null;
  #asked = null;
  node = h(
    "aside.panel",
    { "aria-label": "Search" },
    h("div.stack.panel-head", this.heading, this.#controls),
    h("div.stack.panel-body", this.extra, this.#results),
    this.#bar,
  );

  show(...content) {
    this.#next();
    this.#asked = this.reply = null;
    this.#results.ariaBusy = null;
    fill(this.#results, content);
    fill(this.#controls);
    fill(this.#bar);
  }

  /** Searches with the address's options, unless they and `identity`, which stands for the query, are as before. */
  async search(query, identity) {
    const options = readOptions(query);
    if (this.#asked === (this.#asked = JSON.stringify([identity, options]))) return;
    const signal = this.#next();
    const drawControls = async (reply) => {
      this.#advice ??= await api("/evaluations/advice", { signal });
      signal.throwIfAborted();
      fill(this.#controls, controls(query, options, reply, this.#advice));
    };
    const previous = this.reply;
    const wait = query.byPatches ? "Reading the patches… The first search also starts the encoder." : "Searching…";
    const slow = setTimeout(() => signal.aborted || fill(this.#results, loading(wait)), previous ? 400 : 0);
    this.reply = null;
    this.#results.ariaBusy = "true";
    fill(this.#bar);
    try {
      const [reply] = await Promise.all([query.search(options, signal), drawControls(previous)]);
      signal.throwIfAborted();
      this.reply = reply;
      fill(this.#results, this.#found(query, options, reply));
      await drawControls(reply);
    } catch (error) {
      if (signal.aborted) return;
      this.#asked = null;
      const retry = isPassing(error) ? () => this.search(query, identity) : null;
      fill(this.#results, failure(error, retry));
    } finally {
      clearTimeout(slow);
      if (!signal.aborted) this.#results.ariaBusy = null;
    }
  }

  exportButton() {
    const save = () => {
      if (!this.reply?.hits.length) throw new Error("There are no hits to export.");
      return download("/exports/hits", this.reply);
    };
    return button("Hits as CSV", save, ".quiet");
  }

  #found(query, options, reply) {
    if (!reply.hits.length) return [remarks(reply), backlog(), noHits(options)];
    const hasMore = reply.hits.length === options.k && options.k < MOST_HITS;
    return [
      votes(reply),
      remarks(reply),
      backlog(),
      hitList(query, options, reply, ticking(this.#bar)),
      h(
        "div.spread",
        h("span.muted.small", { role: "status" }, `${counted(reply.hits.length, "hit")} in ${took(reply.took_ms)}`),
        hasMore &&
          button("Show more", () => navigate({ k: Math.min(options.k + 10, MOST_HITS) }), "", {
            dataset: { key: "more" },
          }),
      ),
    ];
  }
}
