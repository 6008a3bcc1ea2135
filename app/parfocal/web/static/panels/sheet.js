// A metadata sheet: what it would change is shown first, and nothing is stored until that is accepted.

import { api } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { counted, words } from "../lib/format.js";
import { button, dialog, failure, loading, notice, table, toast } from "../lib/parts.js";

const SHOWN_ROWS = 8;
const OUTCOMES = {
  unmatched: "no such slide yet; kept for slides that arrive later",
  ambiguous: "may mean several slides; not applied",
  conflicting: "at odds with another row",
  invalid: "invalid",
  outdated: "corrected here since; the correction stays",
  deleted: "about a deleted slide or patient; not stored",
};

export const isSheet = (file) => /\.(csv|tsv|xlsx?|ods)$/i.test(file.name);

function send(file, isDryRun) {
  const body = new FormData();
  body.set("file", file);
  body.set("dry_run", isDryRun);
  return api("/sheets", { body });
}

function preview(report) {
  const columns = Object.entries(report.columns).map(([field, heading]) => `${field} from “${heading}”`);
  const changes = report.examples.map((each) => [each.slide, words(each.field), each.old, each.new]);
  function outcome([kind, text]) {
    const rows = report[kind];
    const listed =
      rows.slice(0, SHOWN_ROWS).join(", ") + (rows.length > SHOWN_ROWS ? ` and ${rows.length - SHOWN_ROWS} more` : "");
    return rows.length > 0 && notice(`${rows.length > 1 ? "Rows" : "Row"} ${listed}: ${text}.`);
  }
  return [
    h("p", `Takes ${columns.join(", ")}.`),
    report.ignored.length > 0 && h("p.muted", `Not stored: ${report.ignored.join(", ")}.`),
    h("p", `${counted(report.slides_changed, "slide")} will change${changes.length ? ", such as:" : "."}`),
    changes.length > 0 && table(["Slide", "Field", "From", "To"], changes),
    Object.entries(OUTCOMES).map(outcome),
    report.messages.map((text) => notice(text, "info")),
  ];
}

export async function offerSheet(file, changed) {
  const body = h("div.stack", loading("Reading the sheet…"));
  const node = dialog(file.name, body);
  async function apply() {
    const report = await send(file, false).catch((error) => void fill(body, failure(error)));
    if (!report) return;
    node.close();
    toast(`${counted(report.slides_changed, "slide")} changed.`);
    changed();
  }
  try {
    const report = await send(file, true);
    const isFaulty = report.conflicting.length + report.invalid.length > 0;
    const end = isFaulty
      ? notice("Correct these rows, then add the sheet again.", "error")
      : button("Apply", apply, ".primary");
    fill(body, preview(report), end);
  } catch (error) {
    fill(body, failure(error));
  }
}
