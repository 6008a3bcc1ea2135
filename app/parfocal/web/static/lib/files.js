// The two ways of handing a page files.

import { h } from "./dom.js";

export function fileButton(label, attributes, receive) {
  function onchange() {
    receive([...input.files]);
    input.value = "";
  }
  const input = h("input", { type: "file", hidden: true, onchange, ...attributes });
  return [h("button.primary", { type: "button", onclick: () => input.click() }, label), input];
}

/** The whole page takes dropped files, and says so while they hover. */
export function onDrop(prompt, receive) {
  const veil = h("div.drop-veil", { hidden: true }, h("p", prompt));
  document.body.append(veil);
  addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    veil.hidden = false;
  });
  veil.addEventListener("dragleave", () => (veil.hidden = true));
  addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    veil.hidden = true;
    receive([...event.dataTransfer.files]);
  });
}
