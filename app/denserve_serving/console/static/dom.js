// Builds elements. Children are nodes or text, never markup, so a name from a data file stays text.

const UNSCROLLED_ROWS = 10;

export const byId = (id) => document.getElementById(id);

export function make(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

/** The service's messages start in lower case, and a note is a sentence. */
export const note = (text) => make("p", { className: "note" }, text.replace(/^./, (first) => first.toUpperCase()));

export function table(rows, className = "") {
  const lines = rows.map(([head, ...cells]) =>
    make("tr", {}, make("th", { scope: "row" }, head), ...cells.map((cell) => make("td", {}, cell))));
  const element = make("table", { className }, ...lines);
  return rows.length > UNSCROLLED_ROWS ? make("div", { className: "scroll", tabIndex: 0 }, element) : element;
}

/** `from`, `to` and `mark` are shares of the track's width. */
export function bar(from, to, { down = false, mark = null } = {}) {
  const style = `left: ${Math.min(from, to) * 100}%; width: ${Math.abs(to - from) * 100}%`;
  const track = make("div", { className: "track" }, make("div", { className: down ? "down" : "", style }));
  if (mark !== null) track.append(make("div", { className: "mark", style: `left: ${mark * 100}%` }));
  return track;
}

/** Leaves the element alone where nothing changed, so that a refresh takes neither focus nor scroll position. */
export function update(element, ...children) {
  const next = element.cloneNode();
  next.append(...children);
  if (!next.isEqualNode(element)) element.replaceChildren(...next.childNodes);
}
