// What the active classifiers say about a slide: likeliest classes, attention heat map and telling clusters.

import { api, apiUrl, poll } from "../lib/api.js";
import { thumbnail } from "../lib/cards.js";
import { fill, h, stylesheet } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { button, loading, notice, progress } from "../lib/parts.js";

const TITLES = { mil: "Attention classifier", barcode: "Cluster classifier" };
const SHOWN_CLASSES = 3;
const SHOWN_PATCHES = 4;

export default async function ({ slide, viewer, container }) {
  const load = async () => (await api(`/slides/${slide.id}/predictions`)).items;
  let predictions = await load();
  if (!predictions.length) return;
  await stylesheet("/static/panels/prediction.css");

  const finished = new Map();
  function show() {
    const cards = predictions.map((prediction) => {
      const drawn = finished.get(prediction.classifier_id) ?? card(prediction, slide, viewer);
      if (prediction.status !== "pending") finished.set(prediction.classifier_id, drawn);
      return drawn;
    });
    fill(container, h("div.stack", cards));
    return predictions.some(({ status }) => status === "pending");
  }
  if (show()) {
    poll(async () => {
      predictions = await load();
      return show();
    }, 2000);
  }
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

function attention({ label, evidence }, slide, viewer) {
  const ranked = evidence.attention.toSorted((first, second) => second[3] - first[3]);
  const layer = viewer.addLayer(`Attention (${label})`, { shown: false });
  layer.set(ranked.map(([x, y, size, weight]) => h("rect", { x, y, width: size, height: size, ...heat(weight / ranked[0][3]) })));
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
      h("p.small", `Cluster ${cluster} at ${magnification}x: ${percent(share)} of the patches`),
      viewer && patches(examples, slide, viewer),
    ]),
  );
}

function patches(boxes, slide, viewer) {
  const regions = boxes.map(([x, y, size]) => ({ x, y, width: size, height: size }));
  const attributes = { "aria-label": "Go to this patch", title: "Go to this patch" };
  return h(
    "div.patches",
    regions.map((region) => button(thumbnail(slide, region), () => viewer.goTo(region), ".quiet", attributes)),
  );
}
