// The tables of an evaluation, and of the cross-validation that chose the defaults.

import { h } from "../lib/dom.js";
import { counted, METHODS, number, powers, words } from "../lib/format.js";
import { prose, table } from "../lib/parts.js";

const share = (value) => `${(100 * value).toFixed(1)}%`;
const runName = (run) => `${words(run.method)} ${powers(run.magnifications)}`;
const mainRun = ({ method, runs }) => runs.findLast((each) => each.method === method);
/** A run leaves out the slides that lack one of its magnifications. */
const scored = (run) => Object.values(run.diagnosis.plurality.classes).reduce((sum, each) => sum + each.slides, 0);
const card = (title, text, ...content) => h("section.card.stack.accuracy", h("h2", title), h("p.muted", text), content);

/** Reports name a method by its code, and a slide's page by what it does. */
export const methodName = (method) =>
  method === METHODS[method].toLowerCase() ? METHODS[method] : `${words(method)} (${METHODS[method].toLowerCase()})`;

export const evaluationCards = (evaluation) => [overview(evaluation), bySite(evaluation.runs), byDiagnosis(evaluation)];

const withInterval = (value, { low, high }) => [
  share(value),
  h("span.muted.small", ` ${share(low)} to ${share(high)}`),
];

/** Shares side by side, the highest in bold. */
function compared(values) {
  const best = Math.max(...values.map((value) => value ?? 0));
  return values.map((value) => (value == null ? "" : h(value === best ? "strong" : "span", share(value))));
}

function overview(evaluation) {
  const { slides, patients, exclude, runs, notes } = evaluation;
  const main = mainRun(evaluation);
  const rows = runs.map((run) => {
    const { plurality, strict, hit_rates } = run.diagnosis;
    return [
      runName(run),
      number(scored(run)),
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
    h(
      "p",
      h("strong", share(main.diagnosis.plurality.accuracy)),
      ` of ${counted(scored(main), "slide")} got their own diagnosis by ${runName(main)}.`,
    ),
    table(
      [
        "Method",
        "Slides",
        "Right diagnosis",
        "With a strict majority",
        "Macro F1",
        "MCC",
        "In the top 5",
        "Right site",
      ],
      rows,
    ),
    notes.map((note) => h("p.muted.small", prose(note))),
  );
}

function bySite(runs) {
  const sites = [...new Set(runs.flatMap((run) => Object.keys(run.vertical)))].sort();
  const rows = sites.map((site) => [site, ...compared(runs.map((run) => run.vertical[site]?.plurality.accuracy))]);
  const text = "The right diagnosis, searching only the slide's own site.";
  return rows.length > 0 && card("By site and magnification", text, table(["Site", ...runs.map(runName)], rows));
}

function byDiagnosis(evaluation) {
  const run = mainRun(evaluation);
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

export function defaultsCards({ default_method, searches, magnifications, measured }) {
  const title = `The default method is ${methodName(default_method)}`;
  if (!searches) {
    return card(title, "Once 30 patients have a diagnosis, each refit compares the methods and adopts a better one.");
  }
  const methods = Object.entries(measured);
  const accuracies = methods.map(([name, its]) => [
    [methodName(name), name === default_method && [" ", h("span.badge", "Default")]],
    withInterval(its.accuracy, its.interval),
    its.macro_f1.toFixed(3),
  ]);
  const sites = methods.flatMap(([name, its]) =>
    Object.entries(its.sites).map(([site, { weights, patients, accuracy, accuracy_with_all }]) => {
      const named = Object.entries(weights).map(([each, weight]) => `${each}×${weight < 1 ? " (half a vote)" : ""}`);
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
