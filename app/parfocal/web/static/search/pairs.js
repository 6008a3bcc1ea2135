// Why a hit matched: pairs of patches, the query's on the left.

import { thumbnail } from "../lib/cards.js";
import { fill, h } from "../lib/dom.js";
import { dialog, failure, loading } from "../lib/parts.js";

export function pairPictures(querySlide, hitSlide, pair) {
  const own = pair.query_picture
    ? h("span.thumbnail", h("img", { src: pair.query_picture, alt: "" }))
    : thumbnail(querySlide, pair.query);
  return [own, thumbnail(hitSlide, pair.hit)];
}

export const byMagnification = (pairs) => [...Map.groupBy(pairs, (pair) => pair.magnification)];

export async function explain(query, hit, magnifications) {
  const body = h("div.stack.pairs", loading("Comparing patches…"));
  dialog(`Why ${hit.slide.name} matched`, body);
  const link = (pair) =>
    h(
      "a.pair",
      { href: query.link(hit, pair) },
      pairPictures(query.slide, hit.slide, pair),
      h("span.muted.small", `Distance ${pair.distance.toFixed(3)}`),
    );
  try {
    const { pairs } = await query.matches(hit, magnifications);
    fill(
      body,
      h("p.muted", "The most alike patches, with the query's on the left. Choose a pair to see it in place."),
      byMagnification(pairs).map(([each, found]) => h("div.row", h("strong.power", `${each}×`), found.map(link))),
    );
  } catch (error) {
    fill(body, failure(error));
  }
}
