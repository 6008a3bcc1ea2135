// How well search works on this archive, and what it does by default as a result.

import { api, apiUrl, may, poll } from "../lib/api.js";
import { fill, h, setTitle } from "../lib/dom.js";
import { ago, counted, number, words } from "../lib/format.js";
import { button, empty, failure, loading, notice, progress, select, table } from "../lib/parts.js";
import { params, remember } from "../lib/url.js";

const METHODS = { "": "All methods", single: "Single", multi: "Multi", learned: "Learned" };
const EXCLUSIONS = { patient: "Own patient", institution: "Own institution", slide: "Only the slide itself" };

const share = (value) => `${(100 * value).toFixed(1)}%`;
const setName = (magnifications) => magnifications.map((each) => `${each}x`).join(" + ");
const runName = (run) => `${words(run.method)} ${setName(run.magnifications)}`;
const card = (title, text, ...content) =>
  h("section.card.stack", { style: { overflowX: "auto" } }, h("h2", title), h("p.muted", text), content);

const withInterval = (value, { low, high }) => [share(value), h("span.muted.small", ` ${share(low)} to ${share(high)}`)];

/** Shares side by side, the highest in bold. */
function compared(values) {
  const best = Math.max(...values.map((value) => value ?? 0));
  return values.map((value) => (value == null ? "" : h(value === best ? "strong" : "span", share(value))));
}

export default async function (main) {
  setTitle("Evaluation");
  const [status, results] = [h("div", { role: "status" }), h("div.stack")];
  const [advice, jobs] = await Promise.all([
    api("/evaluations/advice"),
    api("/jobs", { query: { kind: "evaluate", status: ["queued", "running"] } }),
  ]);

  async function follow(job) {
    await poll(async () => {
      job = await api(`/jobs/${job.id}`);
      const text = job.status === "queued" ? "Waiting for a worker…" : "Evaluating…";
      fill(status, h("div.row", text, progress(job.progress)));
      return ["queued", "running"].includes(job.status);
    }, 700);
    if (job.status !== "succeeded") return fill(status, notice(job.error?.message ?? "It was cancelled.", "error"));
    fill(status);
    await show(results, job.result.id);
  }

  const head = h("div.page-head", h("h1", "Evaluation"), may("admin") && starter(follow));
  fill(main, h("div.page.stack", head, status, results, defaults(advice)));
  await show(results, params().get("id"));
  const unfinished = jobs.items.find((job) => job.kind === "evaluate");
  if (unfinished) follow(unfinished).catch((error) => fill(status, failure(error)));
}

function starter(follow) {
  const json = { method: null, exclude: "patient" };
  return h(
    "div.row",
    { style: { alignItems: "end" } },
    select("Method", METHODS, "", (method) => (json.method = method || null)),
    select("Leave out", EXCLUSIONS, json.exclude, (exclude) => (json.exclude = exclude)),
    button("Evaluate", async () => follow(await api("/evaluations", { json })), ".primary"),
  );
}

async function show(results, wanted) {
  fill(results, loading());
  try {
    const { items } = await api("/evaluations");
    if (!items.length) {
      const who = may("admin") ? "Press Evaluate" : "An admin can start one here";
      return fill(results, empty("No evaluation yet", `${who}. It needs slides with a diagnosis and a patient.`));
    }
    const id = wanted ?? items[0].id;
    remember({ id: id === items[0].id ? null : id });
    const evaluation = await api(`/evaluations/${encodeURIComponent(id)}`);
    const labels = items.map((each) => [each.id, `${ago(each.created_at)}: ${each.method}, ${each.exclude} left out`]);
    const report = apiUrl(`/evaluations/${encodeURIComponent(id)}/report`);
    const chooser = h(
      "div.spread",
      select("Showing", Object.fromEntries(labels), id, (other) => show(results, other)),
      h(
        "div.row",
        h("a.button", { href: report, target: "_blank" }, "Open the full report"),
        h("a.button", { href: report, download: "parfocal-evaluation.html" }, "Download"),
      ),
    );
    fill(results, chooser, overview(evaluation), bySite(evaluation.runs), byDiagnosis(evaluation));
  } catch (error) {
    fill(results, failure(error, () => show(results)));
  }
}

function overview({ slides, patients, exclude, runs, notes }) {
  const rows = runs.map((run) => {
    const { plurality, strict, hit_rates } = run.diagnosis;
    return [
      runName(run),
      withInterval(plurality.accuracy, plurality.intervals.accuracy),
      share(strict.accuracy),
      plurality.macro_f1.toFixed(3),
      plurality.mcc.toFixed(3),
      share(hit_rates[5].rate),
      run.horizontal ? share(run.horizontal.plurality.accuracy) : "",
    ];
  });
  return card(
    "Does search find the diagnosis?",
    `${counted(slides, "slide")} of ${counted(patients, "patient")}, each searched for with its own ${exclude} ` +
      "left out. The nearest three patients vote. Intervals are 95%, from resampling patients.",
    table(["Method", "Right diagnosis", "With a strict majority", "Macro F1", "MCC", "In the top 5", "Right site"], rows),
    notes.map((note) => h("p.muted.small", note.replaceAll("`", ""))),
  );
}

function bySite(runs) {
  const sites = [...new Set(runs.flatMap((run) => Object.keys(run.vertical)))].sort();
  const rows = sites.map((site) => [site, ...compared(runs.map((run) => run.vertical[site]?.plurality.accuracy))]);
  const text = "The right diagnosis, searching only the slide's own site.";
  return rows.length > 0 && card("By site and magnification", text, table(["Site", ...runs.map(runName)], rows));
}

function byDiagnosis({ method, runs }) {
  const run = runs.findLast((each) => each.method === method);
  const { classes, confusion } = run.diagnosis.plurality;
  const mistakes = new Map();
  for (const [truth, voted, slides] of confusion.toSorted((a, b) => a[2] - b[2])) {
    if (voted && voted !== truth) mistakes.set(truth, `${voted} (${number(slides)})`);
  }
  const rows = Object.entries(classes)
    .sort(([, a], [, b]) => a.f1 - b.f1)
    .map(([name, each]) => [name, number(each.slides), withInterval(each.f1, each.f1_interval), mistakes.get(name)]);
  const headings = ["Diagnosis", "Slides", "F1", "Most often taken for"];
  return card("By diagnosis", `${runName(run)}, the hardest first.`, table(headings, rows));
}

function defaults({ default_method, searches, magnifications, measured }) {
  const title = `Searches use the ${default_method} method by default`;
  if (!searches) {
    return card(title, "Once 30 patients have a diagnosis, each refit compares the methods and adopts a better one.");
  }
  const methods = Object.entries(measured);
  const accuracies = methods.map(([name, its]) => [
    [words(name), name === default_method && [" ", h("span.badge", "Default")]],
    withInterval(its.accuracy, its.interval),
    its.macro_f1.toFixed(3),
  ]);
  const sites = methods.flatMap(([name, its]) =>
    Object.entries(its.sites).map(([site, { weights, patients, accuracy, accuracy_with_all }]) => {
      const named = Object.entries(weights).map(([each, weight]) => `${each}x${weight < 1 ? " (half a vote)" : ""}`);
      return [site, words(name), named.join(" + "), number(patients), share(accuracy), share(accuracy_with_all)];
    }),
  );
  const headings = ["Site", "Method", "Magnifications", "Patients", "Right with these", "Right with all alike"];
  return [
    card(
      title,
      `The last refit cross-validated ${counted(searches, "slide")}. Another method replaces single only if it is ` +
        "clearly more often right, and no worse on macro F1.",
      table(["Method", "Right diagnosis", "Macro F1"], accuracies),
    ),
    magnifications.length > 1 &&
      card(
        "Recommended magnifications",
        sites.length
          ? "Used when a search names none. Other sites use every magnification alike."
          : "No site does clearly better with some magnifications than with all of them alike.",
        sites.length > 0 && table(headings, sites),
      ),
  ];
}
