// The two ways of handing a page files.

import { h } from "./dom.js";
import { toast } from "./parts.js";

export const PICTURE_TYPES = ["image/png", "image/jpeg"];

export function fileButton(label, classes, attributes, receive) {
  function onchange() {
    receive([...input.files]);
    input.value = "";
  }
  const input = h("input", { type: "file", hidden: true, onchange, ...attributes });
  return [h(`button${classes}`, { type: "button", onclick: () => input.click() }, label), input];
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
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const files = items.filter((item) => !item.webkitGetAsEntry()?.isDirectory).map((item) => item.getAsFile());
    if (files.length < items.length) toast("A folder cannot be dropped. Open it, and drop the files that are in it.");
    if (files.length) receive(files);
  });
}
