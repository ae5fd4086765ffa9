// A field for each of a model's features. Any text may be typed, and the service judges it.
import { byId, make } from "./dom.js";

const NUMBER = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const MAX_SUGGESTIONS = 2000;

export const isNumeric = (feature) => feature.kind === "number" || feature.kind === "integer";

function cellOf(feature, typed) {
  if (feature.kind === "text") return typed;
  const text = typed.trim();
  if (feature.kind === "boolean" && (text === "true" || text === "false")) return text === "true";
  // A number that would lose digits here goes as text.
  const isExact = isNumeric(feature) && NUMBER.test(text) && Math.abs(Number(text)) <= Number.MAX_SAFE_INTEGER;
  return isExact ? Number(text) : text || null;
}

export function buildForm(names) {
  const inputs = names.map(() => make("input", { autocomplete: "off", spellcheck: false }));
  const lists = make("div", { hidden: true });
  let features;
  byId("fields").replaceChildren(...inputs.map((input, index) => make("label", {}, make("span", {}, names[index]), input)), lists);

  /** Takes a version's own kinds and categories, and leaves what was typed. */
  function describe(details) {
    features = details;
    lists.replaceChildren();
    features.forEach((feature, index) => {
      const values = feature.kind === "boolean" ? ["false", "true"] : feature.categories;
      inputs[index].placeholder = feature.summary ? "missing" : "";
      if (!values) return;
      const options = values.slice(0, MAX_SUGGESTIONS).map((value) => make("option", { value }));
      lists.append(make("datalist", { id: `values-${index}` }, ...options));
      inputs[index].setAttribute("list", `values-${index}`);
    });
  }

  return {
    describe,
    read: () => inputs.map((input, index) => cellOf(features[index], input.value)),
    write: (row) => inputs.forEach((input, index) => { input.value = row[index] ?? ""; }),
    byName: () => new Map(names.map((name, index) => [name, inputs[index].value])),
  };
}
