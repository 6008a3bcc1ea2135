// Overlays that show what search knows of a slide.

import { allItems, apiUrl } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { toast } from "../lib/parts.js";

const VEIL_ALPHA = 120;
// Nested patches share edges, so each finer one is drawn a little inside its true place.
const INSET = { 5: 0, 10: 0.02, 20: 0.08 };

/** Darkens all but the tissue, whose colours a tint would falsify. */
async function tissue(slide) {
  const mask = h("img", { src: apiUrl(`/slides/${slide.id}/mask`) });
  await mask.decode();
  const canvas = h("canvas", { width: mask.naturalWidth, height: mask.naturalHeight });
  const context = canvas.getContext("2d");
  context.drawImage(mask, 0, 0);
  const image = context.getImageData(0, 0, canvas.width, canvas.height);
  for (let at = 0; at < image.data.length; at += 4) {
    image.data[at + 3] = image.data[at] ? 0 : VEIL_ALPHA;
  }
  context.putImageData(image, 0, 0);
  return h("image", { ...slide.quality.box, href: canvas.toDataURL(), preserveAspectRatio: "none" });
}

async function squares(slide, magnification, marked) {
  const patches = await allItems(`/slides/${slide.id}/patches`, { magnification, marked });
  const square = ({ x, y, size }) => {
    const [margin, side] = [INSET[magnification] * size, (1 - 2 * INSET[magnification]) * size];
    return `M${x + margin} ${y + margin}h${side}v${side}h${-side}z`;
  };
  const d = patches.map(square).join("");
  return h(`path.patches.at-${magnification}`, { d, "stroke-dasharray": marked && "4 3" });
}

/** Returns a function that redraws the marked regions. */
export function addIndexLayers(viewer) {
  const { slide } = viewer;
  const magnifications = Object.keys(slide.patches);
  const add = (label, load) =>
    viewer.layers.add(label, { shown: false, load: () => load().catch((error) => toast(error.message)) });
  const marks = () => Promise.all(magnifications.map((each) => squares(slide, each, true)));
  add([h("span.swatch.tissue"), "Tissue mask"], () => tissue(slide));
  for (const each of magnifications) {
    const share = h("span.muted.number", `${percent(slide.coverage[each] ?? 0)} of tissue`);
    add([h(`span.swatch.at-${each}`), h("span.grow", `${each}× patches`), share], () => squares(slide, each, false));
  }
  const marked = add([h("span.swatch.dashed"), "Regions added to the index"], marks);
  return async () => {
    marked.set(await marks());
    marked.show(true);
  };
}
