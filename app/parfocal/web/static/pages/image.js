import { archive } from "../lib/api.js";
import { fill, h, icon, setTitle } from "../lib/dom.js";
import { fileButton, onDrop, PICTURE_TYPES } from "../lib/files.js";
import { length } from "../lib/format.js";
import { empty, menu, toArchive, toast, toggle } from "../lib/parts.js";
import { navigate, onNavigation, params, remember } from "../lib/url.js";
import { SearchPanel } from "../search/panel.js";
import { imageQuery } from "../search/queries.js";

const OBJECTIVES = [4, 5, 10, 20, 40];
const MOST_HISTORY_BYTES = 12 * 2 ** 20; // Firefox refuses much more.

const files = new Map();

const takenAt = () => Number(params().get("taken_at")) || null;

function scaleControls() {
  const set = (value) => navigate({ taken_at: value || null });
  const choice = (power) => toggle(`${power}×`, power === takenAt(), () => set(power), { dataset: { key: power } });
  const other = h("input.short", {
    type: "number",
    min: 1,
    max: 200,
    step: "any",
    value: OBJECTIVES.includes(takenAt()) ? null : takenAt(),
    placeholder: "Other",
    title: "10 divided by the picture's micrometres per pixel",
    "aria-label": "Other magnification",
    dataset: { key: "other" },
    onchange: (event) => event.target.reportValidity() && set(event.target.value),
  });
  return [h("span.muted", "Taken at"), h("div.segments", OBJECTIVES.map(choice)), other];
}

export default async function (main) {
  setTitle("Image search");
  if (!archive.searches_pixels) {
    const reason = "This archive holds imported features and has no encoder. Open a slide to search by it.";
    return fill(main, empty("Images cannot be searched here", reason, toArchive()));
  }
  const [bar, stage, panel] = [h("div.slide-bar"), h("div.stage.picture-stage"), new SearchPanel()];
  const choose = (label, classes) => fileButton(label, classes, { accept: PICTURE_TYPES.join() }, take);

  // The picture stays in this tab's history, so that Back from a hit finds it again. The server keeps nothing.
  async function take([file]) {
    if (!PICTURE_TYPES.includes(file?.type))
      return toast("Use a PNG or JPEG here. Whole slides are uploaded in the archive.");
    const [id, bytes] = [Date.now(), file.size <= MOST_HISTORY_BYTES && (await file.arrayBuffer())];
    files.set(id, file);
    history.pushState({ id, bytes }, "");
    remember({ like: null, k: null });
    draw();
  }

  function draw() {
    const { id, bytes } = history.state ?? {};
    const file = files.get(id) ?? (bytes ? new Blob([bytes]) : null);
    const picture = file && h("img", { src: URL.createObjectURL(file), alt: "The picture to search by" });
    const size = h("span.muted.grow.clip");
    picture?.addEventListener("load", () => {
      URL.revokeObjectURL(picture.src);
      const sides = [picture.naturalWidth, picture.naturalHeight];
      fill(size, takenAt() && sides.map((side) => length((side * 10) / takenAt())).join(" × "));
    });
    const prompt =
      "Paste or drop a PNG or JPEG: a microscope photo, or a screenshot from another viewer. It is not kept.";
    fill(
      stage,
      picture ?? empty("Search by a picture", prompt, choose([icon("upload"), "Choose a picture"], ".primary")),
    );
    fill(bar, h("h1", "Image search"), file && [scaleControls(), size, choose("Another picture", ".quiet")]);
    const exports = file && takenAt() && menu([icon("download"), "Export"], panel.exportButton());
    fill(panel.heading, h("div.spread", h("h2", "Slides with a region like this"), exports));
    const howToScale = "Choose one above the picture. 20× means 0.5 µm per pixel.";
    if (!file) panel.show(empty("No picture yet", "The slides that hold something like it will appear here."));
    else if (!takenAt()) panel.show(empty("At what magnification was it taken?", howToScale));
    else panel.search(imageQuery(file, takenAt()), [id, takenAt()]);
  }

  fill(main, h("div.workbench", h("section.scope", bar, stage), panel.node));
  onDrop("Drop a picture to search by it", take);
  addEventListener("paste", ({ clipboardData }) => clipboardData.files.length && take(clipboardData.files));
  onNavigation(draw);
  draw();
}
