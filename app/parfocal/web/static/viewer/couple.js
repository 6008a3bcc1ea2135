// Two viewers that move as one.

/** The viewer last touched leads. The other keeps its scale and, when linked, moves by the same micrometres. */
export function couple(viewers, isLinked) {
  let last = viewers[0].view(true);
  const pair = { leader: viewers[0], mark: () => (last = pair.leader.view(true)) };
  viewers.forEach((viewer, side) => {
    const other = viewers[1 - side];
    function lead() {
      if (pair.leader === viewer) return;
      pair.leader = viewer;
      pair.mark();
    }
    for (const type of ["pointerdown", "wheel", "focusin"]) {
      viewer.dragon.element.parentNode.addEventListener(type, lead, { capture: true, passive: true });
    }
    viewer.dragon.addHandler("viewport-change", () => {
      if (pair.leader !== viewer) return;
      const [before, now, theirs] = [last, pair.mark(), other.view()];
      const ratio = isLinked() ? viewer.slide.mpp / other.slide.mpp : 0;
      const [x, y] = ["x", "y"].map((axis) => theirs[axis] + ratio * (now[axis] - before[axis]));
      other.setView({ x, y, magnification: now.magnification }, true);
    });
  });
  return pair;
}
