// Names what a model predicts, and rounds its numbers.

const MAX_DECIMALS = 12;

export const count = (number) => number.toLocaleString("en");
export const figure = (value) => (Math.abs(value) >= 10_000 ? count(Math.round(value)) : String(Number(value.toPrecision(4))));
export const percent = (share) => `${figure(share * 100)}%`;

/** "good = 1". A model from elsewhere has no name for its target. */
export const named = (model, value) => (model.target ? `${model.target} = ${value}` : String(value));
export const chanceOf = (model, label) => `P(${model.target ? named(model, label) : `class ${label}`})`;

/** Rounds to so many decimals, and never writes a zero with a sign. */
export const fixed = (value, decimals, signed = false) => value.toLocaleString("en", {
  minimumFractionDigits: decimals, maximumFractionDigits: decimals, signDisplay: signed ? "exceptZero" : "negative",
});

/** The decimals that show two digits of `size`. */
export const decimalsFor = (size) => Math.min(MAX_DECIMALS, Math.max(0, 1 - Math.floor(Math.log10(size))));

/** Rounds a regression's answer to what its held-out error allows, or else to four digits. */
export function amount(version, value) {
  if (typeof value !== "number") return String(value);
  return version.scores?.rmse ? fixed(value, decimalsFor(version.scores.rmse)) : figure(value);
}
