// Shows a model's summary, versions, history, traffic and drift.
import { bar, byId, make, note, table, update } from "./dom.js";
import { openReport } from "./report.js";
import { count, figure, percent } from "./words.js";

const SCORES = { auc: "AUC", accuracy: "accuracy", precision: "precision", recall: "recall", rmse: "RMSE", mae: "mean error", r2: "R²" };
// What an event did, and what that makes of a version that takes no traffic now.
const EVENTS = {
  live: ["went live", "was live"],
  canary: ["became the canary", "was the canary"],
  shadow: ["became the shadow", "was the shadow"],
  held: ["passed, and was held", "held"],
  refused: ["was refused by the gate", "refused by the gate"],
  ended: ["was withdrawn", "withdrawn"],
  "rolled back": ["was rolled back", "rolled back"],
  unconfirmed: ["was not confirmed, and was rolled back", "rolled back"],
  pruned: ["was pruned", "pruned"],
};
const UNDOING = ["ended", "rolled back", "unconfirmed"];

const when = (time) => time.replace("T", " ").replace(/:\d\dZ$/, " UTC");

function role(model, version) {
  if (version === model.version) return version === model.live ? "live" : `serving in place of ${model.live}`;
  if (model.failures.some((failure) => failure.version === version)) return "failed to load";
  if (version === model.canary?.version) return `canary, ${model.canary.percent}%`;
  if (version === model.shadow?.version) return "shadow";
  if (model.refused.includes(version)) return "refused by the gate";
  const last = model.history.findLast((event) => event.version === version);
  return last ? EVENTS[last.action][1] : "not in use";
}

function reportButton(name, version) {
  const ariaLabel = `Report of ${name}, version ${version}`;
  return make("button", { ariaLabel, onclick: () => openReport(name, version) }, "Report");
}

function agreement(model, { version, rows, agreement: share, mean_difference: difference }) {
  if (!rows) return `No rows compared yet between version ${version} and the live one.`;
  const same = model.classes ? "gives the same decision as the live one" : "answers within 1% of the live one";
  const what = model.classes ? "probabilities" : "answers";
  return `Version ${version} ${same} on ${percent(share)} of ${count(rows)} rows. Their ${what} differ by ${figure(difference)} on average.`;
}

/** Tells of a rollback, for as long as it is the last thing that moved traffic. */
function notice({ history, live }) {
  const last = history.findLast(({ action, reason }) => !["pruned", "refused", "held"].includes(action) && reason !== "rollback");
  if (!UNDOING.includes(last?.action)) return [];
  return [`Version ${last.version} ${EVENTS[last.action][0]} on ${when(last.time)}. Version ${live} is live.`];
}

export function showSummary(model, version) {
  if (!version) return update(byId("summary"), "No version is serving.");
  const scores = Object.entries(SCORES).filter(([name]) => name in (version.scores ?? {}))
    .map(([name, words]) => `${words} ${figure(version.scores[name])}`).join(", ");
  const parts = [
    model.target ? `Predicts ${model.target} (${model.task})` : `A ${model.task} model`,
    `version ${version.version} (${version.role}), on ${version.device}`,
    ...(scores ? [`its held-out ${scores}`] : []),
  ];
  update(byId("summary"), parts.join(" · "));
}

export function showStatus(model) {
  update(byId("name"), model.name);
  update(byId("notice"), ...notice(model));
  const versions = [...model.versions].sort((a, b) => b - a).map((version) =>
    [`Version ${version}`, role(model, version), model.reports.includes(version) ? reportButton(model.name, version) : ""]);
  const comparison = model.canary ?? model.shadow;
  update(byId("versions"), table(versions), ...(comparison ? [note(agreement(model, comparison))] : []),
    ...model.failures.map(({ error }) => make("p", { className: "problem" }, error)));

  const events = model.history.toReversed().map(({ time, action, version, reason }) =>
    [when(time), `Version ${version} ${EVENTS[action][0]}${reason ? `: ${reason}` : ""}`]);
  update(byId("history"), events.length ? table(events, "history") : note("No command has moved its traffic."));

  const { requests, errors, rows } = model.traffic;
  update(byId("traffic"), table([["Requests", count(requests)], ["Errors", count(errors)], ["Rows", count(rows)]]),
    note("Since the service started. This page's own requests count here."));
}

export function showDrift({ version, rows, least_rows: least, features, output }) {
  if (rows < least) return showNoDrift(`${count(rows)} recent rows. A verdict needs ${count(least)}.`);
  const shifts = [...Object.entries(features), ...(output ? [["(output)", output]] : [])]
    .filter(([, { psi }]) => psi !== null).sort((a, b) => b[1].psi - a[1].psi);
  const lines = shifts.map(([name, { psi, drifted }]) =>
    [name, bar(0, Math.min(1, psi), { down: drifted }), `${psi.toFixed(2)}${drifted ? " drifted" : ""}`]);
  update(byId("drift"), table(lines, "bars"),
    note(`How unlike its training rows version ${version}'s last ${count(rows)} rows are, by the population stability index.`));
}

export const showNoDrift = (reason) => update(byId("drift"), note(reason));
