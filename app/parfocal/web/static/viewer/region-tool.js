// Drawing the rectangle to search by.

import { h, icon } from "../lib/dom.js";
import { toggle } from "../lib/parts.js";

const LEAST_DRAG_PX = 8;

export const outline = (box) => box && [h("rect.outline.halo", box), h("rect.outline", box)];

function between(first, second) {
  const [x, y] = [Math.min(first.x, second.x), Math.min(first.y, second.y)];
  return { x, y, width: Math.abs(first.x - second.x), height: Math.abs(first.y - second.y) };
}

export function addRegionTool(viewer, drawn) {
  const { dragon } = viewer;
  const draft = viewer.layers.add();
  const hint = h(
    "div.stage-note",
    { hidden: true },
    h("p.hint", "Drag over the tissue, or press Enter for the whole view."),
  );
  const tool = { isActive: false, flip: () => activate(!tool.isActive), stop: () => activate(false) };
  const control = toggle([icon("region"), "Search a region"], false, tool.flip, { title: "Shortcut: R" });
  let start = null;

  function activate(isActive) {
    control.ariaPressed = tool.isActive = isActive;
    hint.hidden = !isActive;
    dragon.canvas.classList.toggle("crosshair", isActive);
    start = null;
    draft.set();
    if (isActive) dragon.canvas.focus();
  }

  function finish(box) {
    tool.stop();
    if (box.width && box.height) drawn(box);
  }

  dragon.addHandler("canvas-press", ({ position }) => {
    start = tool.isActive ? { position, point: viewer.pointAt(position) } : null;
  });
  dragon.addHandler("canvas-drag", (event) => {
    event.preventDefaultAction = Boolean(start);
    if (start) draft.set(outline(between(start.point, viewer.pointAt(event.position))));
  });
  dragon.addHandler("canvas-release", ({ position }) => {
    if (start?.position.distanceTo(position) >= LEAST_DRAG_PX) finish(between(start.point, viewer.pointAt(position)));
  });
  dragon.canvas.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || !tool.isActive) return;
    finish(between(viewer.pointAt(new OpenSeadragon.Point(0, 0)), viewer.pointAt(dragon.viewport.getContainerSize())));
  });
  viewer.tools.prepend(control);
  viewer.fault.after(hint);
  return tool;
}
