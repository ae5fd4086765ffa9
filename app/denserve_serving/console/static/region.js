// Draws a two-feature model's answers over a grid, and lets a click or an arrow key pick a point.
import { predict } from "./api.js";
import { byId, make, note } from "./dom.js";
import { isNumeric } from "./form.js";
import { figure, named } from "./words.js";

const CELLS = 80, KEY_STEP = 0.02, UNKNOWN_RANGE = { minimum: -10, maximum: 10 };
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1] };

export const hasRegion = (features) => features.length === 2 && features.every(isNumeric);

const clamp = (share) => Math.min(1, Math.max(0, share));
const classColour = (index, certainty) => `hsl(${28 + index * 187} 72% ${94 - 24 * certainty}%)`;
const valueColour = (share) => `hsl(215 72% ${96 - 50 * share}%)`;

function axis(feature) {
  const { minimum, maximum } = feature.summary ?? UNKNOWN_RANGE, span = maximum - minimum || 1;
  const decimals = feature.kind === "integer" ? 0 : Math.min(100, Math.max(0, 3 - Math.floor(Math.log10(span))));
  return {
    valueAt: (share) => Number((minimum + span * clamp(share)).toFixed(decimals)),
    shareOf: (value) => (value - minimum) / span,
    labels: (direction) => make("div", { className: `axis ${direction}` },
      ...[figure(minimum), feature.name, figure(minimum + span)].map((text) => make("span", {}, text))),
  };
}

/** Each cell's colour, and the legend's [colour, text] pairs. */
function colours({ predictions, probabilities, classes }, threshold) {
  if (!classes) {
    const values = predictions.map((value) => Number([value].flat()[0]));
    const low = Math.min(...values), high = Math.max(...values);
    return [values.map((value) => valueColour((value - low) / (high - low || 1))),
      [[valueColour(0), figure(low)], [valueColour(1), figure(high)]]];
  }
  const cells = predictions.map((prediction, index) => {
    const share = probabilities?.[index] ?? [1];
    if (Array.isArray(share)) return classColour(classes.indexOf(prediction), Math.max(...share));
    const positive = threshold === null ? prediction === classes[1] : share >= threshold;
    return positive ? classColour(1, share) : classColour(0, 1 - share);
  });
  return [cells, classes.map((label, index) => [classColour(index, 1), String(label)])];
}

export function buildRegion(model, features, target, onPick) {
  const [across, upward] = features.map(axis);
  const canvas = make("canvas", { width: CELLS, height: CELLS }), point = make("div", { className: "point" });
  const plot = make("div", { className: "plot", tabIndex: 0, role: "application", ariaLabel: "Decision region" }, canvas, point);
  const legend = make("p");
  let grid, threshold, mustAskAgain, at = [0.5, 0.5];

  function draw() {
    if (!grid) return;
    const [cells, key] = colours(grid, threshold), context = canvas.getContext("2d");
    cells.forEach((colour, index) => {
      context.fillStyle = colour;
      context.fillRect(index % CELLS, Math.floor(index / CELLS), 1, 1);
    });
    legend.replaceChildren(...key.flatMap(([colour, text]) =>
      [make("span", { className: "swatch", style: `background: ${colour}` }), named(model, text)]));
  }

  const pick = (x, y) => onPick([across.valueAt(x), upward.valueAt(y)]);
  plot.onclick = ({ clientX, clientY }) => {
    const box = canvas.getBoundingClientRect();
    pick((clientX - box.left) / box.width, (box.bottom - clientY) / box.height);
  };
  plot.onkeydown = (event) => {
    if (!(event.key in ARROWS) || event.altKey || event.metaKey) return;
    event.preventDefault();
    pick(...[across, upward].map((line, index) => {
      const whole = features[index].kind === "integer" ? line.shareOf(1) - line.shareOf(0) : 0;
      return at[index] + ARROWS[event.key][index] * Math.max(KEY_STEP, whole);
    }));
  };
  byId("region").replaceChildren(make("div", { className: "chart" }, upward.labels("upward"), plot, across.labels("across")),
    legend, note("Click a point to try it, or move it with the arrow keys."));

  const instances = Array.from({ length: CELLS * CELLS }, (_, index) =>
    [across.valueAt(((index % CELLS) + 0.5) / CELLS), upward.valueAt(1 - (Math.floor(index / CELLS) + 0.5) / CELLS)]);
  async function ask() {
    mustAskAgain = false;
    try {
      grid = await predict({ ...target, instances });
    } catch (error) {
      mustAskAgain = error.isPassing;
      legend.replaceChildren(`It cannot be drawn: ${error.message}`);
    }
    draw();
  }
  ask();

  return {
    retry() { if (mustAskAgain) ask(); },
    setThreshold(value) {
      if (value === threshold) return;
      threshold = value;
      draw();
    },
    setPoint(row) {
      const shares = [across.shareOf(row[0]), upward.shareOf(row[1])];
      point.hidden = !row.every((cell) => typeof cell === "number") || shares.some((share) => Math.abs(share - 0.5) > 0.501);
      at = shares.map((share) => clamp(share || 0));
      point.style = `left: ${at[0] * 100}%; top: ${(1 - at[1]) * 100}%`;
    },
  };
}
