// What the active classifiers say about a slide: likeliest classes, attention heat map and telling clusters.

import { api, apiUrl } from "../lib/api.js";
import { thumbnail } from "../lib/cards.js";
import { fill, h, keeping } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { button, loading, notice, progress } from "../lib/parts.js";
import { poll } from "../lib/waiting.js";

const TITLES = { mil: "Attention classifier", barcode: "Cluster classifier" };
const SHOWN_CLASSES = 3;
const SHOWN_PATCHES = 4;

/** A slide of imported features has no `viewer`. */
export function showPredictions(container, slide, viewer) {
  const cards = keeping((prediction) => card(prediction, slide, viewer));
  return poll(async () => {
    const { items } = await api(`/slides/${slide.id}/predictions`);
    fill(container, cards(items));
    return items.some(({ status }) => status === "pending");
  }, 2000);
}

function card(prediction, slide, viewer) {
  const { status, classes, evidence } = prediction;
  const report = apiUrl(`/classifiers/${prediction.classifier_id}/report`);
  return h(
    "section.card.stack.prediction",
    { "aria-label": `${TITLES[prediction.kind]}: ${prediction.label}` },
    h(
      "div.spread",
      h("h3", `Predicted ${prediction.label}`),
      h("a.small", { href: report, title: "How it did on held-out patients" }, TITLES[prediction.kind]),
    ),
    status === "pending" && loading("Waiting for a worker…"),
    status === "unsuitable" && h("p.muted", "This slide has none of the magnifications that the classifier reads."),
    status === "ready" && [
      caution(prediction),
      h("div.likelihoods", classes.slice(0, SHOWN_CLASSES).map(likelihood)),
      h(
        "p.muted.small",
        `It can only choose among its ${classes.length} classes (macro F1 ${prediction.macro_f1.toFixed(2)} on ` +
          "held-out patients). This is evidence, not a diagnosis.",
      ),
      viewer && evidence.attention.length > 0 && attention(prediction, slide, viewer),
      evidence.clusters.length > 0 && clusters(evidence.clusters, slide, viewer),
    ],
  );
}

function caution({ trained_on, trained_on_patient }) {
  if (trained_on) return notice("It was trained on this slide, so its answer here says little.");
  return trained_on_patient && notice("It was trained on another slide of this patient.");
}

function likelihood({ value, probability }) {
  const stated = probability > 0.99 ? ">99%" : percent(probability);
  return [h("span", value), progress(probability), h("span.number", stated)];
}

const boxOf = ([x, y, size]) => ({ x, y, width: size, height: size });

function attention({ label, evidence }, slide, viewer) {
  const ranked = evidence.attention.toSorted((first, second) => second[3] - first[3]);
  const layer = viewer.layers.add(`Attention (${label})`, { shown: false });
  layer.set(ranked.map((patch) => h("rect", { ...boxOf(patch), ...heat(patch[3] / ranked[0][3]) })));
  return h(
    "details",
    { ontoggle: (event) => layer.show(event.target.open) },
    h("summary", "Where it looked"),
    h("div.row.small.muted", "Less attention", h("span.heat-scale"), "More"),
    patches(ranked.slice(0, SHOWN_PATCHES), slide, viewer),
  );
}

// Blue through green to yellow, none of which H&E has.
const heat = (share) => ({ fill: `hsl(${220 - 165 * share} 95% 50%)`, "fill-opacity": 0.3 + 0.3 * share });

function clusters(telling, slide, viewer) {
  return h(
    "details",
    h("summary", "Most telling clusters"),
    telling.map(({ magnification, cluster, share, examples }) => [
      h("p.small", `Cluster ${cluster} at ${magnification}×: ${percent(share)} of the patches`),
      viewer && patches(examples, slide, viewer),
    ]),
  );
}

function patches(boxes, slide, viewer) {
  const regions = boxes.map(boxOf);
  const attributes = { "aria-label": "Go to this patch", title: "Go to this patch" };
  return h(
    "div.examples",
    regions.map((region) => button(thumbnail(slide, region), () => viewer.goTo(region), ".quiet", attributes)),
  );
}
