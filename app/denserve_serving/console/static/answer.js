// Shows one row's decision, probabilities, interval and warnings.
import { bar, byId, make, note, table } from "./dom.js";
import { amount, chanceOf, figure, named, percent } from "./words.js";

function binary(model, { predictions, probabilities: [probability], classes }, threshold) {
  // With no threshold, the graph's own label decides.
  const label = threshold === null ? predictions[0] : classes[probability >= threshold ? 1 : 0];
  // Rounding must not carry it across the threshold.
  const agrees = Number(figure(probability)) >= threshold === probability >= threshold;
  const line = [chanceOf(model, classes[1]), bar(0, probability, { mark: threshold }), agrees ? figure(probability) : String(probability)];
  return [label, table([line], "bars")];
}

function multiclass(model, { predictions, probabilities: [shares], classes }) {
  const lines = shares.map((share, index) => [share, classes[index]]).sort((a, b) => b[0] - a[0])
    .map(([share, label]) => [chanceOf(model, label), bar(0, share), share.toFixed(4)]);
  return [predictions[0], table(lines, "bars")];
}

function regression(version, { predictions, intervals }, level) {
  const value = [predictions[0]].flat().map((each) => amount(version, each)).join(", ");
  if (!intervals) return [value, note("This version has no prediction interval.")];
  const range = intervals[0].map((each) => amount(version, each)).join(" to ");
  return [value, make("p", {}, `${percent(level)} interval: ${range}`)];
}

function describe(model, version, reply, threshold, level) {
  if (!reply.classes) return regression(version, reply, level);
  if (!reply.probabilities) return [reply.predictions[0], ""];
  return Array.isArray(reply.probabilities[0]) ? multiclass(model, reply) : binary(model, reply, threshold);
}

export function showAnswer(model, version, reply, threshold, level) {
  const [decision, details] = reply ? describe(model, version, reply, threshold, level) : [];
  byId("decision").textContent = reply ? named(model, decision) : "";
  byId("probabilities").replaceChildren(details ?? "");
  byId("warnings").replaceChildren(...(reply?.warnings ?? []).map((warning) => make("li", {}, warning)));
}
