// Names reach the page only as text nodes. An item is a row of `tree`; an entry is a row of `index`.
const NONE = -1;
const MOST_RESULTS = 50;
const MOST_CRUMBS = 6;
const SMALLEST_AREA = 500; // square pixels; smaller boxes are drawn as one
const FEWEST_SMALL = 100; // so that zooming into the smaller boxes always gets somewhere
const TITLE_HEIGHT = 18;
const DEEPEST = 7;

const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}
const quiet = (text) => element("span", { className: "quiet" }, text);
const link = (text, onclick) => element("button", { className: "link", onclick }, text);

async function unpack(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

const { tree, index, files, regions, total, edges, roots, causes } = await unpack("data");
let symbols = []; // by entry; they are long, and only the search needs them, so they come last
const nameOf = (item) => (item === NONE ? "whole image" : tree.name[item]);
const entryName = (entry) => index.name[entry] || tree.name[index.item[entry]];

const children = new Map();
tree.dominator.forEach((parent, item) => {
  if (!tree.retained[item]) return;
  if (!children.has(parent)) children.set(parent, []);
  children.get(parent).push(item);
});
const childrenOf = (item) => (children.get(item) ?? []).sort((a, b) => tree.retained[b] - tree.retained[a]);

function ancestry(item, parents) {
  const items = [];
  for (; item !== NONE; item = parents[item]) items.push(item);
  return items.reverse();
}

// The treemap

let view = { item: NONE, skip: 0 }; // `skip` leaves out the largest children, to show the small ones
let selected = NONE;

// What to draw inside an item: its larger children, the smaller ones as one, and its own bytes.
function partsOf({ item, skip }, area, fewest) {
  const inside = childrenOf(item).slice(skip);
  const own = skip || item === NONE ? 0 : tree.own[item];
  const sum = inside.reduce((sum, child) => sum + tree.retained[child], own);
  const isLarge = (child, at) => at < fewest || (tree.retained[child] * area) / sum >= SMALLEST_AREA;
  const parts = inside
    .filter(isLarge)
    .map((child) => ({ item: child, skip: 0, size: tree.retained[child], name: tree.name[child] }));
  const rest = parts.reduce((rest, part) => rest - part.size, sum - own);
  const name = `${number(inside.length - parts.length)} smaller`;
  if (rest) parts.push({ item, skip: skip + parts.length, size: rest, name });
  if (own) parts.push({ item, size: own, name: "its own bytes", isOwn: true });
  return parts.sort((a, b) => b.size - a.size);
}

function tile(part, box, depth) {
  const label = `${part.name}, ${number(part.size)} bytes`;
  const made = element("button", { className: "tile", title: label, ariaLabel: label, tabIndex: -1 });
  if (box.width > 30 && box.height > 14) made.append(element("span", {}, part.name));
  if (box.width > 120 && box.height > 14) made.append(element("span", {}, number(part.size)));
  made.classList.toggle("inner", depth % 2 === 1);
  made.classList.toggle("plain", Boolean(part.skip || part.isOwn) || tree.file[part.item] === NONE);
  made.style.cssText = `left:${box.x}px;top:${box.y}px;width:${box.width}px;height:${box.height}px`;
  made.style.setProperty("--hue", (tree.file[part.item] * 137.5 + 210) % 360);
  if (part.item === selected && !part.skip) made.ariaCurrent = "true";
  if (depth === 0) made.dataset.item = part.item;
  made.onclick = () => {
    if (!part.skip) describe(part.item);
    zoom(part.skip || children.has(part.item) ? part : view, part.item);
  };
  return made;
}

function tilesIn(holder, box, depth) {
  const parts = partsOf(holder, box.width * box.height, holder.skip ? FEWEST_SMALL : 1);
  const boxes = squarify(parts.map((part) => part.size), box);
  return parts.flatMap((part, at) => {
    if (part.isOwn && depth) return [];
    const { x, y, width, height } = boxes[at];
    const inner = { x: x + 3, y: y + TITLE_HEIGHT, width: width - 6, height: height - TITLE_HEIGHT - 3 };
    const isOpen = !part.skip && !part.isOwn && depth < DEEPEST && inner.width > 40 && inner.height > 20;
    return [tile(part, boxes[at], depth), ...(isOpen ? tilesIn(part, inner, depth + 1) : [])];
  });
}

const outerTiles = () => [...byId("map").querySelectorAll("[data-item]")];

function draw() {
  const map = byId("map");
  map.replaceChildren(...tilesIn(view, { x: 0, y: 0, width: map.clientWidth, height: map.clientHeight }, 0));
  outerTiles()[0]?.setAttribute("tabindex", 0);
  const path = ancestry(view.item, tree.dominator);
  const crumbs = [NONE, ...path.slice(-MOST_CRUMBS)].map((item) => link(nameOf(item), () => zoom({ item, skip: 0 })));
  const trail = crumbs.flatMap((crumb, at) => [at === 1 && path.length > MOST_CRUMBS ? " › … › " : " › ", crumb]);
  const size = view.item === NONE ? total : tree.retained[view.item];
  byId("trail").replaceChildren(...trail.slice(1), quiet(view.skip ? " › smaller" : ` ${number(size)} bytes`));
}

function zoom({ item, skip }, focused) {
  view = { item, skip };
  draw();
  const tiles = outerTiles();
  (tiles.find((each) => focused !== item && Number(each.dataset.item) === focused) ?? tiles[0])?.focus();
}

function moveFocus(event, among, before) {
  const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
  if (!step) return;
  event.preventDefault();
  const at = among.indexOf(document.activeElement) + step;
  (at < 0 ? before : among[at])?.focus();
}

byId("map").onkeydown = (event) => {
  moveFocus(event, outerTiles());
  if (!["Escape", "Backspace"].includes(event.key) || (view.item === NONE && !view.skip)) return;
  zoom({ item: view.skip ? view.item : tree.dominator[view.item], skip: 0 }, view.item);
};

// One symbol's chain

function chainOf(item, name) {
  const gates = new Set(ancestry(tree.dominator[item], tree.dominator));
  const steps = ancestry(item, tree.previous).map((step, at) => {
    const named = link(step === item ? name : tree.name[step], () => reveal(step, tree.name[step], true));
    const phrase = at ? edges[tree.edge[step]] : `(${roots[tree.edge[step]] ?? "kept, and keepmark cannot say why"})`;
    const words = at ? [quiet(phrase), " ", named] : [named, " ", quiet(phrase)];
    return element("li", { className: gates.has(step) ? "gate" : "", title: files[tree.file[step]] }, ...words);
  });
  const hasGates = steps.some((step) => step.className);
  return [element("ol", {}, ...steps), hasGates ? element("p", {}, quiet("Every chain passes the steps in bold.")) : ""];
}

function describe(item, name = tree.name[item]) {
  selected = item;
  const parts = regions.flatMap((region, at) => (tree.regions[at][item] ? `${region} ${number(tree.regions[at][item])}` : []));
  const retains = `Retains ${number(tree.retained[item])} bytes${parts.length ? ` (${parts.join(", ")})` : ""}`;
  const isSymbol = tree.file[item] !== NONE;
  byId("detail").replaceChildren(
    element("h3", {}, name),
    element("p", {}, element("span", { className: "kept" }, "kept "), quiet(files[tree.file[item]] ?? "")),
    element("p", {}, `${retains}; ${number(tree.own[item])} of its own.`),
    ...(isSymbol ? chainOf(item, name) : []),
  );
}

function reveal(item, name, takesFocus) {
  describe(item, name);
  view = { item: tree.dominator[item], skip: 0 };
  draw();
  if (takesFocus) byId("detail").focus();
}

function showEntry(entry, takesFocus) {
  const loss = index.loss[entry];
  if (!loss) return reveal(index.item[entry], entryName(entry), takesFocus);
  byId("detail").replaceChildren(
    element("h3", {}, entryName(entry)),
    element("p", {}, element("span", { className: "lost" }, "lost "), quiet(files[index.file[entry]])),
    element("p", {}, `${causes[loss]} [${loss}]`),
  );
  if (takesFocus) byId("detail").focus();
}

for (const button of document.querySelectorAll("[data-entry]")) {
  button.onclick = () => showEntry(Number(button.dataset.entry), true);
}

// The search

function matches(query) {
  const pattern = new RegExp(query.replace(/[^\w\s*]/g, "\\$&").replace(/\*+/g, ".*"), "i");
  const found = [];
  for (let entry = 0; entry < index.item.length; entry++) {
    const name = entryName(entry);
    const isExact = name === query || symbols[entry] === query || name.endsWith(`::${query}`);
    if (isExact || pattern.test(name) || (query.length > 2 && symbols[entry]?.startsWith(query))) {
      found.push({ entry, isExact, size: tree.retained[index.item[entry]] ?? -1 });
    }
  }
  return found.sort((a, b) => b.isExact - a.isExact || b.size - a.size).map(({ entry }) => entry);
}

function search() {
  const query = byId("query").value.trim();
  const found = query ? matches(query) : [];
  const shown = found.slice(0, MOST_RESULTS);
  const count = `${number(found.length)} ${found.length === 1 ? "match" : "matches"}`;
  byId("count").textContent = query && (found.length > shown.length ? `${count}; the ${MOST_RESULTS} largest:` : count);
  byId("results").replaceChildren(
    ...shown.map((entry, at) => {
      const note = index.loss[entry] ? " lost" : ` ${number(tree.retained[index.item[entry]])}`;
      const show = () => showEntry(entry);
      return element("button", { onclick: show, onfocus: show, tabIndex: at ? -1 : 0 }, entryName(entry), quiet(note));
    }),
  );
  if (found.length) showEntry(found[0]);
  else byId("detail").replaceChildren();
}

byId("query").oninput = search;
byId("query").onkeydown = (event) => {
  if (event.key === "ArrowDown") moveFocus(event, [...byId("results").children]);
};
byId("results").onkeydown = (event) => moveFocus(event, [...byId("results").children], byId("query"));
document.onkeydown = (event) => {
  if (event.key !== "/" || event.target === byId("query")) return;
  event.preventDefault();
  byId("query").focus();
};

let drawnWidth = byId("map").clientWidth;
new ResizeObserver(() => {
  if (drawnWidth === byId("map").clientWidth) return;
  drawnWidth = byId("map").clientWidth;
  draw();
}).observe(byId("map"));
draw();
document.body.dataset.state = "drawn";
symbols = await unpack("symbols");
if (byId("query").value && document.activeElement === byId("query")) search();
document.body.dataset.state = "loaded";
