// Overlays that show what search knows of a slide.

import { allItems, apiUrl } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { toast } from "../lib/parts.js";

const TISSUE_RGB = [0, 190, 120];
const TISSUE_ALPHA = 70;

async function tissue(slide) {
  const mask = h("img", { src: apiUrl(`/slides/${slide.id}/mask`) });
  await mask.decode();
  const canvas = h("canvas", { width: mask.naturalWidth, height: mask.naturalHeight });
  const context = canvas.getContext("2d");
  context.drawImage(mask, 0, 0);
  const image = context.getImageData(0, 0, canvas.width, canvas.height);
  for (let at = 0; at < image.data.length; at += 4) {
    image.data[at + 3] = image.data[at] && TISSUE_ALPHA;
    image.data.set(TISSUE_RGB, at);
  }
  context.putImageData(image, 0, 0);
  return h("image", { ...slide.quality.box, href: canvas.toDataURL(), preserveAspectRatio: "none" });
}

async function squares(slide, magnification, marked) {
  const patches = await allItems(`/slides/${slide.id}/patches`, { magnification, marked });
  const d = patches.map(({ x, y, size }) => `M${x} ${y}h${size}v${size}h${-size}z`).join("");
  return h(`path.patches.at-${magnification}`, { d, "stroke-dasharray": marked && "4 3" });
}

/** Returns a function that redraws the marked regions. */
export function addIndexLayers(viewer) {
  const { slide } = viewer;
  const magnifications = Object.keys(slide.patches);
  const add = (label, load) => viewer.addLayer(label, { shown: false, load: () => load().catch((error) => toast(error.message)) });
  const marks = () => Promise.all(magnifications.map((each) => squares(slide, each, true)));
  add([h("span.swatch.tissue"), "Tissue found"], () => tissue(slide));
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
