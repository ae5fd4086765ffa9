// Draws a model's score against its outcomes, week by week, with each change of version marked.
import { byId, make, note, table, update } from "./dom.js";
import { count, figure } from "./words.js";

const SCORES = { auc: "AUC", accuracy: "Accuracy", rmse: "RMSE" };
const WEEK = 7 * 86_400_000;
const LABEL_GAP = 4;  // In percent of the width.

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const day = (time) => new Date(time).toISOString().slice(0, 10);
const withInterval = ({ scores, intervals }, name) =>
  name in scores ? `${figure(scores[name])} (${intervals[name].map(figure).join(" to ")})` : "";

function chart(periods, changes, name) {
  const start = Date.parse(periods[0].start);
  const end = Math.max(Date.parse(periods.at(-1).start) + WEEK, ...changes.map(({ time }) => Date.parse(time)));
  const bounds = periods.flatMap(({ intervals }) => intervals[name]);
  const [low, high] = [Math.min(...bounds), Math.max(...bounds)];
  const across = (time) => 100 * (time - start) / (end - start);
  const x = (period) => `${across(Date.parse(period.start) + WEEK / 2)}%`;
  const y = (score) => `${96 - 84 * (score - low) / (high - low || 1)}%`;

  let labelled = Infinity;
  const marks = changes.filter(({ time }) => Date.parse(time) >= start).reverse().flatMap(({ time, version }) => {
    const at = across(Date.parse(time));
    const line = shape("line", { class: "change", x1: `${at}%`, x2: `${at}%`, y1: 14, y2: "100%" },
      shape("title", {}, `Version ${version} went live on ${day(time)}`));
    if (labelled - at < LABEL_GAP) return [line];
    labelled = at;
    return [line, shape("text", { x: `${at}%`, y: 10, "text-anchor": "middle" }, `v${version}`)];
  });
  const points = periods.flatMap((period, index) => {
    const before = periods[index - 1] ?? period;
    const [from, to] = period.intervals[name];
    return [
      shape("line", { x1: x(before), y1: y(before.scores[name]), x2: x(period), y2: y(period.scores[name]) }),
      shape("line", { class: "interval", x1: x(period), y1: y(from), x2: x(period), y2: y(to) }),
      shape("circle", { cx: x(period), cy: y(period.scores[name]), r: 4 },
        shape("title", {}, `Week from ${period.start}: ${withInterval(period, name)}`)),
    ];
  });
  const axis = (className, ...labels) =>
    make("div", { className: `axis ${className}` }, ...labels.map((label) => make("span", {}, label)));
  const label = `${SCORES[name]} by week. The latest is ${withInterval(periods.at(-1), name)}.`;
  return make("div", { className: "chart" }, axis("upward", figure(low), SCORES[name], figure(high)),
    shape("svg", { class: "weeks", role: "img", "aria-label": label }, ...marks, ...points),
    axis("across", day(start), "by week, with 95% intervals", day(end)));
}

export function showAccuracy({ degraded, reason, updated, outcomes, unmatched, versions, periods, changes, trial }) {
  if (updated === null) return showNoAccuracy("No outcomes yet. Take them in with denserve outcomes.");
  const parts = [make("p", { className: degraded ? "problem" : "" }, `${degraded ? "Degraded" : "Not flagged"}: ${reason}.`)];
  const name = Object.keys(SCORES).find((each) => periods.some(({ scores }) => each in scores));
  if (name) {
    const lines = Object.entries(versions).reverse().map(([version, scored]) => [
      `Version ${version}`, `${count(scored.rows)} rows`, `${SCORES[name]} ${withInterval(scored, name)}`,
      name in scored.training ? `${figure(scored.training[name])} in training` : ""]);
    parts.push(chart(periods.filter(({ scores }) => name in scores), changes, name), table(lines));
  }
  if (trial) parts.push(make("p", {}, `The gate would ${trial.passed ? "pass" : "refuse"} version ${trial.version}: ${trial.reason}.`));
  const counts = `${count(outcomes)} outcomes, of which ${count(unmatched)} match no prediction`;
  update(byId("accuracy"), ...parts, note(`${counts}. As of ${updated.replace("T", " ").replace("Z", " UTC")}.`));
}

export const showNoAccuracy = (reason) => update(byId("accuracy"), note(reason));
