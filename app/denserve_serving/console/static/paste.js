// Reads one pasted row: as JSON, or as a line of a table with or without its header.

const SEPARATORS = ["\t", ";", ",", " "];

const fold = (name) => String(name).trim().replace(/\s+/g, " ").toLowerCase();

function byPosition(cells, features) {
  if (cells.length !== features.length) {
    throw new Error(`The row has ${cells.length} values, and the model takes ${features.length}. With a header, other columns are left out.`);
  }
  return cells;
}

function byName(names, cells, features) {
  const folded = names.map(fold);
  return features.map((feature) => {
    const exact = names.flatMap((name, index) => (name === feature ? [index] : []));
    const places = exact.length ? exact : folded.flatMap((name, index) => (name === fold(feature) ? [index] : []));
    if (places.length !== 1) throw new Error(`The row has ${places.length ? "more than one" : "no"} "${feature}".`);
    return cells[places[0]];
  });
}

function fromJson(text, features) {
  let row;
  try {
    // Numbers stay as they were written, so that a long one keeps its digits.
    row = JSON.parse(text, (_, value, context) => (typeof value === "number" ? context?.source ?? value : value));
  } catch (error) {
    throw new Error(`That is not valid JSON: ${error.message}`);
  }
  if (Array.isArray(row.instances)) row = row.instances;
  if (Array.isArray(row) && row[0] instanceof Object) {
    if (row.length > 1) throw new Error(`That is ${row.length} rows: paste one.`);
    [row] = row;
  }
  const cells = Array.isArray(row) ? byPosition(row, features) : byName(Object.keys(row), Object.values(row), features);
  if (cells.some((cell) => cell instanceof Object)) throw new Error("A value of the row is a list or an object.");
  return cells;
}

function split(line, separator) {
  if (separator === " ") return line.trim().split(/ +/);
  const cell = new RegExp(`(?:^|${separator})(?: *"((?:[^"]|"")*)" *(?=${separator}|$)|([^${separator}]*))`, "g");
  const padded = line.startsWith(separator) ? ` ${line}` : line;
  return [...padded.matchAll(cell)].map(([, quoted, plain]) => quoted?.replaceAll('""', '"') ?? plain.trim());
}

function fromTable(text, features) {
  const lines = text.split(/\r\n?|\n/).filter((line) => line.trim());
  if (lines.length > 2) throw new Error(`That is ${lines.length} lines: paste one row, with or without its header.`);
  const readings = SEPARATORS.map((separator) => lines.map((line) => split(line, separator)));
  const fits = ([first, second]) => (second ? first.length >= features.length && first.length === second.length : first.length === features.length);
  const splitting = readings.filter(([first]) => first.length > 1);
  const [first, second] = (features.length === 1 && lines.length === 1 ? [lines] : splitting.find(fits)) ?? splitting[0] ?? readings[0];
  if (!second) return byPosition(first, features);
  if (first.length !== second.length) throw new Error(`The header has ${first.length} names, and the row ${second.length} values.`);
  return byName(first, second, features);
}

/** Returns the cells in the features' order, or throws an error that says why it cannot. */
export const readPasted = (text, features) => (/^\s*[[{]/.test(text) ? fromJson : fromTable)(text, features);
