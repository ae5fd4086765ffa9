// Shows one row's contributions and activations.
import { bar, byId, make, note, table } from "./dom.js";
import { amount, chanceOf, decimalsFor, figure, fixed } from "./words.js";

const MAX_PRINTED_UNITS = 12, MAX_LARGE_UNITS = 128, MAX_DRAWN_UNITS = 1024, PROBABILITY_DECIMALS = 4;

const largest = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0) || 1;

function contributionTable(contributions, decimals) {
  const entries = Object.entries(contributions).sort((a, b) => Math.abs(b[1]) - Math.abs(a[1]));
  const scale = 2 * largest(Object.values(contributions));
  return table(entries.map(([name, value]) => [
    name,
    bar(0.5, 0.5 + value / scale, { down: value < 0, mark: 0.5 }),
    fixed(value, decimals, true),
  ]), "bars");
}

function layer(values, index, layers) {
  const scale = Math.max(1, largest(values)), printed = values.length <= MAX_PRINTED_UNITS;
  const units = values.slice(0, MAX_DRAWN_UNITS).map((value) => make("span", {
    title: figure(value),
    style: `background: color-mix(in srgb, var(${value < 0 ? "--down" : "--up"}) ${(Math.abs(value) / scale) * 45}%, var(--track))`,
  }, printed ? fixed(value, 3) : ""));
  const name = index === layers.length - 1 ? "Output" : `Layer ${index + 1}`;
  const cut = values.length > units.length ? `, the first ${units.length} drawn` : "";
  return make("div", {}, note(`${name}: ${values.length} unit${values.length === 1 ? "" : "s"}${cut}`),
    make("div", { className: units.length > MAX_LARGE_UNITS ? "units many" : "units" }, ...units));
}

/** Returns what the contributions add up to: a regression's answer, or one class's probability. */
function subject(model, { classes, predictions }) {
  if (!classes) return model.target ?? "the answer";
  return chanceOf(model, model.task === "binary" ? classes[1] : predictions[0]);
}

export function showExplanation(model, version, reply) {
  const [{ activations, baseline, contributions }] = reply.explanations, values = Object.values(contributions);
  const total = values.reduce((sum, value) => sum + value, baseline);
  const decimals = reply.classes ? PROBABILITY_DECIMALS : decimalsFor(version.scores?.rmse || largest(values) / 10);
  const show = (value) => (reply.classes ? figure(value) : amount(version, value));
  byId("contributions").replaceChildren(note(`How far each feature moves ${subject(model, reply)}.`),
    contributionTable(contributions, decimals),
    note(values.some(Boolean)
      ? `They lead from the baseline row's ${show(baseline)} to this row's ${show(total)}.`
      : "This row answers as the baseline row does. Change a value to see its effect."));
  byId("activations").replaceChildren(...activations.map(layer));
}

export function showNoExplanation(reason) {
  byId("contributions").replaceChildren(note(reason));
  byId("activations").replaceChildren();
}
