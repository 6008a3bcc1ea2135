import { api } from "../lib/api.js";
import { fill, h, icon, onKeys, setTitle } from "../lib/dom.js";
import { empty, loading, notice, toArchive, toggle } from "../lib/parts.js";
import { boxText, navigate, onNavigation, params, parseBox, queryString, remember } from "../lib/url.js";
import { slideBar } from "../panels/details.js";
import { byMagnification, pairPictures } from "../search/pairs.js";
import { slideQuery } from "../search/queries.js";
import { couple } from "../viewer/couple.js";
import { outline } from "../viewer/region-tool.js";
import { openViewer, parseView, viewText, viewerKeys } from "../viewer/viewer.js";

const VIEWS = ["view", "hit_view"];
const box = (name) => parseBox(params().get(name));
const isLinked = () => params().get("linked") !== "no";
const spotsOf = (pair) => ({ from: boxText(pair.query), at: boxText(pair.hit) });

export default async function (main) {
  setTitle("Compare");
  const ids = [params().get("query"), params().get("hit")];
  if (!ids.every(Boolean)) {
    const advice = "Open a slide, then choose Compare on one of its hits.";
    return fill(main, empty("Nothing to compare yet", advice, toArchive()));
  }
  const slides = await Promise.all(ids.map((id) => api(`/slides/${encodeURIComponent(id)}`)));
  const matching = slideQuery(slides[0], box("region")).matches({ slide: slides[1] });
  const found = matching.then(
    ({ pairs }) => pairs,
    (error) => (fill(strip, notice(error.message, "info")), []),
  );

  const stages = slides.map(() => h("div.stage", loading()));
  const strip = h("div.row.strip", loading("Finding the most alike patches…"));
  const flipLink = () => (remember({ linked: isLinked() && "no" }), (link.ariaPressed = isLinked()));
  const link = toggle([icon("link"), "Link panning"], isLinked(), flipLink, { title: "Shortcut: L" });
  const side = (slide, place) => {
    const href = `/slides/${slide.id}${queryString({ region: place ? null : params().get("region") })}`;
    const title = [h("span.badge", place ? "Hit" : "Query"), h("h1.clip", h("a", { href }, slide.name))];
    return h("section.scope", slideBar(slide, title), stages[place]);
  };
  fill(main, h("div.compare", slides.map(side), h("div.spread.matches", strip, link)));

  const viewers = await Promise.all(slides.map((slide, place) => openViewer(stages[place], slide)));
  const outlines = viewers.map((viewer) => viewer.layers.add("The matched spot"));
  const coupled = couple(viewers, isLinked);
  let pairs = [];

  function drawStrip() {
    const choice = (pair) => {
      const isShown = Object.entries(spotsOf(pair)).every(([name, text]) => params().get(name) === text);
      const show = () => navigate({ ...spotsOf(pair), view: null, hit_view: null });
      const label = `A pair at ${pair.magnification}×, distance ${pair.distance.toFixed(3)}`;
      const attributes = { class: "pair", title: label, "aria-label": label, dataset: { key: boxText(pair.query) } };
      return toggle(pairPictures(...slides, pair), isShown, show, attributes);
    };
    if (!pairs.length) return;
    fill(
      strip,
      byMagnification(pairs).map(([each, some]) => [h("strong.power", `${each}×`), some.map(choice)]),
    );
  }

  function follow() {
    const spots = [box("from") ?? box("region"), box("at")];
    const scale = spots[0] ? viewers[0].viewOf(spots[0], 0.45) : viewers[0].view();
    const { magnification } = parseView(params().get("view")) ?? scale;
    viewers.forEach((viewer, place) => {
      const centre =
        parseView(params().get(VIEWS[place])) ?? (spots[place] ? viewer.viewOf(spots[place], 1) : viewer.view());
      viewer.setView({ ...centre, magnification }, true);
      outlines[place].set(outline(spots[place]));
    });
    coupled.mark();
    drawStrip();
  }

  // A region far larger than its match is opened at the part of it that matched.
  const [region, at] = [box("region"), box("at")];
  if (!at || (!box("from") && region && Math.max(region.width, region.height) > 2.5 * at.width)) {
    pairs = await found;
    // 10× shows both cells and architecture.
    const suits = (pair) => (at ? boxText(pair.hit) === boxText(at) : pair.magnification <= 10);
    const opening = pairs.find(suits) ?? pairs[0];
    if (opening) remember(spotsOf(opening));
  }
  follow();
  onNavigation(follow);
  viewers.forEach((viewer, place) => viewer.onRest(() => remember({ [VIEWS[place]]: viewText(viewer.view()) })));
  onKeys({
    ...viewerKeys(() => coupled.leader),
    a: () => viewers.forEach((each) => each.layers.toggle()),
    l: flipLink,
  });
  pairs = await found;
  drawStrip();
}
