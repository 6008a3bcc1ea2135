// The things one can search by. Each knows how to search, how to explain a hit, and where a hit leads.

import { api } from "../lib/api.js";
import { hasPixels } from "../lib/cards.js";
import { boxText, queryString } from "../lib/url.js";

export function slideQuery(slide, region = null) {
  const named = { slide_id: slide.id, region };
  return {
    slide,
    byPatches: Boolean(region),
    magnifications: Object.keys(slide.patches).map(Number),
    search: (options, signal) => api("/search", { json: { ...named, ...options }, signal }),
    matches: (hit, magnifications) =>
      api("/search/matches", { json: { ...named, hit_id: hit.slide.id, magnifications } }),
    /** `pair` is one of the hit's matches. */
    link(hit, pair) {
      if (!hasPixels(slide) || !hasPixels(hit.slide)) return `/slides/${hit.slide.id}`;
      const spots = { from: boxText(pair?.query), at: boxText(pair?.hit ?? hit.region) };
      return `/compare${queryString({ query: slide.id, hit: hit.slide.id, region: boxText(region), ...spots })}`;
    },
  };
}

export function imageQuery(file, magnification) {
  function form(options) {
    const body = new FormData();
    body.set("file", file, "picture");
    body.set("magnification", magnification);
    body.set("options", JSON.stringify(options));
    return body;
  }
  return {
    slide: null,
    byPatches: true,
    magnifications: [5, 10, 20],
    search: (options, signal) => api("/search/image", { body: form(options), signal }),
    matches: (hit, magnifications) => api(`/search/image/matches/${hit.slide.id}`, { body: form({ magnifications }) }),
    link: (hit, pair) => `/slides/${hit.slide.id}${queryString({ at: boxText(pair?.hit ?? hit.region) })}`,
  };
}
