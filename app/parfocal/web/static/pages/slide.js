import { api, download, may } from "../lib/api.js";
import { hasPixels, isArriving, isSearchable } from "../lib/cards.js";
import { fill, h, icon, onKeys, setTitle } from "../lib/dom.js";
import { length, percent } from "../lib/format.js";
import { button, chip, empty, failure, loading, menu, notice, toast } from "../lib/parts.js";
import { boxText, navigate, onNavigation, params, parseBox, remember } from "../lib/url.js";
import { followJob, poll } from "../lib/waiting.js";
import { slideBar } from "../panels/details.js";
import { fixes } from "../panels/fixes.js";
import { showPredictions } from "../panels/prediction.js";
import { SearchPanel } from "../search/panel.js";
import { slideQuery } from "../search/queries.js";
import { addIndexLayers } from "../viewer/indexed.js";
import { addRegionTool, outline } from "../viewer/region-tool.js";
import { openViewer, parseView, viewText, viewerKeys } from "../viewer/viewer.js";

const region = () => parseBox(params().get("region"));
const setRegion = (box) => navigate({ region: boxText(box), like: null, k: null });
const reload = () => location.reload();

/** The page of a slide that has nothing to show or search yet. */
async function showUnindexed(main, slide) {
  const jobs = h("a.button", { href: "/jobs" }, "See the jobs");
  const show = (...state) => fill(main, h("div.scope", slideBar(slide), empty(...state, jobs)));
  if (slide.error) {
    const remedies = fixes(slide, null, reload, () => location.replace("/jobs"));
    return show("This slide could not be indexed", slide.error.message, remedies);
  }
  show("This slide is not indexed yet", "It opens here as soon as it is.", loading(""));
  await poll(async () => isArriving(await api(`/slides/${slide.id}`)));
  reload();
}

async function showViewer(stage, slide) {
  const viewer = await openViewer(stage, slide);
  const [outlined, tool] = [viewer.layers.add(), addRegionTool(viewer, setRegion)];
  const showMarks = addIndexLayers(viewer);
  function follow(immediately) {
    const [view, spot] = [parseView(params().get("view")), region() ?? parseBox(params().get("at"))];
    outlined.set(outline(spot));
    if (view) viewer.setView(view, immediately);
    else if (spot) viewer.goTo(spot, immediately);
  }
  follow(true);
  const note = () => remember({ view: viewText(viewer.view()) });
  viewer.onRest(note);
  addEventListener("popstate", () => follow(false));
  addEventListener("navigated", () => (note(), outlined.set(outline(region()))));
  const escape = () => (tool.isActive ? tool.stop() : region() && setRegion(null));
  onKeys({ ...viewerKeys(() => viewer), r: tool.flip, Escape: escape });
  return { viewer, showMarks };
}

async function addToIndex(slide, opening, label) {
  const job = await api(`/slides/${slide.id}/regions`, { json: region() });
  const show = ({ status, progress }) =>
    fill(label, status === "queued" ? "Waiting for a worker…" : `Adding, ${percent(progress)}`);
  await followJob(job, show).finally(() => fill(label, "Add to the index"));
  toast("Region and image searches now cover this region.");
  await (await opening)?.showMarks();
}

function heading(slide, panel, opening) {
  const box = region();
  const save = (json) => () => download(`/exports/regions/${slide.id}`, json);
  const label = h("span", "Add to the index");
  const title = { title: "Let other searches find the tissue in this region" };
  return [
    h(
      "div.spread",
      h("h2", box ? "Slides with a region like this" : "Similar slides"),
      menu(
        [icon("download"), "Export"],
        panel.exportButton(),
        box && button("Region as GeoJSON", save({ regions: { "Parfocal query": [box] } }), ".quiet"),
        hasPixels(slide) &&
          button("Indexed patches as GeoJSON", save({ patches: Object.keys(slide.patches).map(Number) }), ".quiet"),
      ),
    ),
    box &&
      h(
        "div.spread",
        chip(`Region of ${length(box.width * slide.mpp)} × ${length(box.height * slide.mpp)}`, () => setRegion(null)),
        may("integration") && button(label, () => addToIndex(slide, opening, label), ".link", title),
      ),
  ];
}

export default async function (main) {
  const slide = await api(location.pathname);
  setTitle(slide.name);
  if (!isSearchable(slide)) return showUnindexed(main, slide);

  const [stage, panel] = [h("div.stage", loading()), new SearchPanel()];
  const notes = [
    slide.error && h("div.spread", notice(slide.error.message), h("div.row", fixes(slide, null, reload))),
    slide.origin === "import" && notice("Only this slide's features were imported, so it has no image.", "info"),
    (slide.quality.notes ?? []).map((text) => notice(text, "info")),
  ];
  fill(main, h("div.workbench", h("section.scope", slideBar(slide), h("div.notes", notes), stage), panel.node));
  main.firstChild.classList.toggle("without-pixels", !hasPixels(slide));
  const opening = hasPixels(slide)
    ? showViewer(stage, slide).catch((error) => void fill(stage, failure(error, reload)))
    : null;

  function search() {
    fill(panel.heading, heading(slide, panel, opening));
    panel.extra.hidden = Boolean(region());
    panel.search(slideQuery(slide, region()), region());
  }
  onNavigation(search);
  search();

  await showPredictions(panel.extra, slide, (await opening)?.viewer).catch((error) =>
    fill(panel.extra, notice(error.message, "error")),
  );
}
