// A page's state lives in its address, so that links, reloading and Back all work.

export const params = () => new URLSearchParams(location.search);

/** An array repeats its name. Null, undefined and false remove it. */
export function queryString(values, query = new URLSearchParams()) {
  for (const [name, value] of Object.entries(values)) {
    query.delete(name);
    for (const each of [value].flat()) if (each != null && each !== false) query.append(name, each);
  }
  const text = query.toString().replaceAll("%2C", ",");
  return text && `?${text}`;
}

/** Changes the address as a step that Back undoes, and tells the page. */
export function navigate(changes) {
  history.pushState(history.state, "", location.pathname + queryString(changes, params()));
  dispatchEvent(new Event("navigated"));
}

/** Changes the address in place, for what is not worth a step of its own. */
export function remember(changes) {
  history.replaceState(history.state, "", location.pathname + queryString(changes, params()));
}

export function onNavigation(listener) {
  addEventListener("navigated", listener);
  addEventListener("popstate", listener);
}

export const boxText = (box) => box && [box.x, box.y, box.width, box.height].map(Math.round).join(",");

export function parseBox(text) {
  const [x, y, width, height] = (text ?? "").split(",").map(Number);
  return [x, y].every(Number.isFinite) && width > 0 && height > 0 ? { x, y, width, height } : null;
}
