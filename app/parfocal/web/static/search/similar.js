// A slide's default search, for pages that show results without the controls.

import { h } from "../lib/dom.js";
import { empty } from "../lib/parts.js";
import { hitList } from "./hits.js";
import { readOptions } from "./options.js";
import { slideQuery } from "./queries.js";
import { remarks, votes } from "./votes.js";

export async function similarSlides(slide, signal) {
  const query = slideQuery(slide);
  const options = readOptions(query);
  const reply = await query.search(options, signal);
  if (!reply.hits.length) return empty("No similar slides", "No other patient has a slide stained and prepared alike.");
  return h("div.stack", votes(reply), remarks(reply), hitList(query, options, reply));
}
