// What all parts share: the data, a few builders, and the state, which lives in the page's address.
// Names reach the page only as text nodes. An item is a row of `tree`; an entry is a row of `index`.
const NONE = -1;

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");
const bytes = (value) => `${number(value)} ${value === 1 ? "byte" : "bytes"}`;
const percent = (part, whole) => `${((100 * part) / (whole || 1)).toFixed(1)}%`;

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
const quiet = (text) => element("span", { className: "quiet" }, text);
const code = (text) => element("code", {}, text);
const paragraph = (...children) => element("p", {}, ...children);

// A row's last cells are numbers, as many as `headings` has after its first `texts`.
function table(headings, rows, texts = 1) {
  const row = (tag) => (cells) =>
    element("tr", {}, ...cells.map((cell, at) => element(tag, { className: at < texts ? "" : "number" }, cell)));
  return withHeadings(element("table", {}, element("thead", {}, row("th")(headings)), element("tbody", {}, ...rows.map(row("td")))));
}

// Readies a table for a narrow window, unless it is just a name and one or two numbers.
function withHeadings(made) {
  const cells = [...made.rows[0]?.cells ?? []];
  if (cells.length <= 3 && cells.slice(1).every((cell) => cell.matches(".number")) && cells[0]?.colSpan === 1) return made;
  made.classList.add("wide");
  for (const cell of made.tHead ? made.querySelectorAll("td:not([colspan])") : []) cell.dataset.heading = cells[cell.cellIndex].textContent.trim();
  return made;
}
document.querySelectorAll("table").forEach(withHeadings);

async function unpack(id) {
  const text = atob(byId(id).textContent);
  const packed = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) packed[at] = text.charCodeAt(at);
  return new Response(new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const data = await unpack("data");
const { tree, files, regions, outputs } = data;
let more = null; // what only the search and the detail need; it is unpacked after the first drawing

function ancestry(item, parents) {
  const items = [];
  for (; item !== NONE; item = parents[item]) items.push(item);
  return items.reverse();
}

let focusWanted = null; // what is to have the focus once the page is drawn
let state = new URLSearchParams();

// The address after some changes. An empty value removes its key.
function addressWith(changes) {
  const next = new URLSearchParams(state);
  for (const key of changes.keys()) next.delete(key);
  for (const [key, value] of changes) if (value) next.append(key, value);
  return `#${String(next) || "page="}`; // a bare # would scroll to the top
}

const changesOf = (changes) =>
  new URLSearchParams(Object.entries(changes).flatMap(([key, value]) => ["", value].flat().map((each) => [key, each])));

// Its `href` follows the state, so that any link can be copied or opened in a new tab.
function link(changes, className, ...children) {
  const made = element("a", { className }, ...children);
  made.dataset.go = changesOf(changes);
  return made;
}

// A label and a file tell a definition from its namesakes, in this report and in that of a later build.
const keyOf = (file) => files[file]?.key ?? "";
const toItem = (item, name = tree.name[item]) => ({ symbol: name, in: keyOf(tree.file[item]) });
const itemLink = (item, name = tree.name[item]) => link(toItem(item, name), "name", name);
const CLOSED = { symbol: "", in: "" };

// One of keepmark's sentences. Its parts are text, code, and code that names something on this page.
const prose = (parts) =>
  parts.map((part) => {
    if (typeof part === "string") return part;
    const [text, label, file] = part;
    return label ? link({ symbol: label, in: file }, "name", label) : code(text);
  });

function moveFocus(event, among, before) {
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  if (!step || event.altKey || event.metaKey) return;
  event.preventDefault();
  const at = among.indexOf(document.activeElement) + step;
  (at < 0 ? before : among[at])?.focus();
}
