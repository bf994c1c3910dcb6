// The size page: a treemap of one box, the trail back from it, and the same as a table.
const MOST_CRUMBS = 7;
const MOST_ROWS = 100;
const SMALLEST_AREA = 500; // square pixels; smaller boxes are drawn as one
const FEWEST_SMALL = 60; // so that going into the smaller boxes always gets somewhere
const TITLE_HEIGHT = 18;
const LETTER_WIDTH = 7.3;
const DEEPEST = 7;

// `past` has a count for each time that the reader went into the smaller boxes: how many larger ones to leave out.
function shownSize() {
  const by = Object.hasOwn(GROUPINGS, state.get("by")) || state.get("by") === "retained" ? state.get("by") : "directory";
  const region = regions.findIndex((each) => each.name === state.get("region"));
  const box = viewOf(by, region)(state.getAll("at"));
  const past = state.getAll("past").map(Number).filter((count) => count > 0 && count < box.children.length);
  return { by, region, box, past };
}

// The bytes of a box that are in none of its children. Only what retains others has any.
function restOf(box) {
  if (box.item === NONE) return [];
  const extra = box.children.reduce((rest, child) => rest - child.size, box.size - box.own);
  const parts = [["its own bytes", box.own], ["padding and unwind data of what it loads", extra]];
  return parts.filter(([, size]) => size > 0).map(([name, size]) => ({ name, size, changes: toItem(box.item), isOwn: true }));
}

// What a box shows once the reader has gone past its larger children, largest first.
const contentsOf = (box, past) => (past.length ? largestIn(box).slice(past.at(-1)) : largestIn(box));
const sumOf = (parts) => parts.reduce((sum, part) => sum + part.size, 0);

// What to draw inside a box: its larger children, the smaller ones as one, and its own bytes.
function partsOf(box, past, area) {
  const skipped = past.at(-1) ?? 0;
  const inside = contentsOf(box, past);
  const own = skipped ? [] : restOf(box);
  const sum = sumOf(inside) + sumOf(own);
  const isLarge = (child, at) => at < (skipped ? FEWEST_SMALL : 1) || (child.size * area) / sum >= SMALLEST_AREA;
  const parts = inside.filter(isLarge).map((child) => ({ ...child, box: child, changes: toBox(child) }));
  const rest = sumOf(inside) - sumOf(parts);
  const changes = { at: box.keys, past: [...past, skipped + parts.length].map(String) };
  if (rest) parts.push({ name: `${number(inside.length - parts.length)} smaller`, size: rest, changes });
  return [...parts, ...own].sort((a, b) => b.size - a.size);
}

// What tells C++ names apart stands at their end, so a name that is too long loses its scopes first.
function fitted(name, letters) {
  if (name.length <= letters || !name.includes("::")) return name;
  const plain = plainName(name);
  let short = plain;
  for (let before = ""; before !== short; ) [before, short] = [short, short.replace(/<[^<>]*>/g, "‹›").replace(/‹›(?=[^<]*>)/g, "")];
  const [scopes, tail] = [short.replaceAll("‹›", "<…>").split("::"), name.slice(plain.length).replace(/\w+::/g, "")];
  const from = (at) => "…".repeat(at > 0) + scopes.slice(at).join("::") + tail;
  return from([...scopes.keys()].find((at) => from(at).length <= letters) ?? scopes.length - 1);
}

function tile(part, place, depth) {
  const label = `${part.name}, ${bytes(part.size)}`;
  const made = Object.assign(link(part.changes, "tile"), { title: label, ariaLabel: label, tabIndex: -1 });
  const size = place.width > 120 ? number(part.size) : "";
  const name = fitted(part.name, (place.width - 18) / LETTER_WIDTH - size.length);
  if (place.width > 30 && place.height > 14) made.append(element("span", {}, name), ...(size ? [element("span", {}, size)] : []));
  made.classList.add(depth ? "within" : "outer");
  made.classList.toggle("inner", depth % 2 === 1);
  made.classList.toggle("plain", !part.box || part.name === LINKER || tree.file[part.item] === NONE);
  made.style.cssText = `left:${place.x}px;top:${place.y}px;width:${place.width}px;height:${place.height}px`;
  if (part.box) made.style.setProperty("--hue", hueOf(part.box));
  if (part.box) made.dataset.item = part.item;
  return made;
}

function tilesIn(box, past, place, depth) {
  const parts = partsOf(box, past, place.width * place.height);
  const places = squarify(parts.map((part) => part.size), place);
  return parts.flatMap((part, at) => {
    if (part.isOwn && depth) return [];
    const { x, y, width, height } = places[at];
    const inner = { x: x + 3, y: y + TITLE_HEIGHT, width: width - 6, height: height - TITLE_HEIGHT - 3 };
    const isOpen = part.children?.length && depth < DEEPEST && inner.width > 40 && inner.height > 20;
    return [tile(part, places[at], depth), ...(isOpen ? tilesIn(part.box, [], inner, depth + 1) : [])];
  });
}

// Each crumb's text, and the changes that lead there.
function crumbsTo(box, past) {
  const crumbs = past.map((count, at) => [
    `${number(box.children.length - count)} smaller`,
    { at: box.keys, past: past.slice(0, at + 1).map(String) },
  ]);
  for (; box; box = box.parent) crumbs.unshift([box.name, { at: box.keys, past: "" }]);
  return crumbs;
}

const sizeShown = (box, past) => (past.length ? sumOf(contentsOf(box, past)) : box.size);

function drawTrail(box, past) {
  const trail = byId("trail");
  const crumbs = crumbsTo(box, past).map(([name, changes]) => Object.assign(link(changes, "name", fitted(name, 40)), { title: name }));
  if (crumbs.length > MOST_CRUMBS) crumbs.splice(1, crumbs.length - MOST_CRUMBS, quiet("…"));
  trail.replaceChildren(...crumbs.flatMap((crumb) => [quiet(" › "), crumb]).slice(1), quiet(` ${bytes(sizeShown(box, past))}`));
}

function drawRows(by, box, past) {
  const [skipped, whole] = [past.at(-1) ?? 0, sizeShown(box, past)];
  const shown = contentsOf(box, past).slice(0, MOST_ROWS);
  const rows = [...shown, ...(skipped ? [] : restOf(box))].sort((a, b) => b.size - a.size).map((part) => {
    const name = part.isOwn ? link(part.changes, "", part.name) : link(toBox(part), "name", part.name);
    const where = by === "retained" ? [quiet(files[tree.file[part.item]]?.label ?? ""), number(part.own ?? part.size)] : [];
    return [name, ...where, number(part.size), percent(part.size, whole)];
  });
  const headings = by === "retained" ? ["Name", "Object", "Own", "Retained", "Share"] : ["Name", "Bytes", "Share"];
  const left = box.children.length - skipped - shown.length;
  const onward = link({ past: [...past, skipped + shown.length].map(String) }, "", `${number(left)} smaller`);
  const root = by === "directory" && !box.parent ? paragraph(quiet(`Paths start from ${data.root}.`)) : "";
  byId("rows").replaceChildren(table(headings, rows, by === "retained" ? 2 : 1), left ? paragraph(onward) : "", root);
}

const outerTiles = () => [...byId("map").querySelectorAll(".outer")];
const currentTile = () => byId("map").querySelector(".tile[tabindex='0']");
let last = { box: null, past: [] };

function makeCurrent(wanted) {
  for (const each of byId("map").children) each.tabIndex = each === wanted ? 0 : -1;
}

function drawSize() {
  const { by, region, box, past } = shownSize();
  const [page, map, trail] = ["size", "map", "trail"].map(byId);
  const focused = focusWanted ?? document.activeElement;
  const isSame = box === last.box && String(past) === String(last.past); // only the width has changed
  const hadFocus = map.contains(focused) || (!isSame && [byId("rows"), trail].some((part) => part.contains(focused)));
  // On the way out, the focus goes to the box that was left.
  const wanted = isSame ? currentTile()?.dataset.go : last.box && String(changesOf(toBox(last.box)));
  if (!isSame) {
    for (const choice of document.querySelectorAll("#size .choices a")) {
      const [[key, value]] = new URLSearchParams(choice.dataset.go);
      choice.ariaCurrent = value === (key === "by" ? by : (regions[region]?.name ?? "")) ? "true" : null;
    }
    byId("map-help").dataset.by = by;
    if (hadFocus && !map.contains(focused)) map.scrollIntoView({ block: "nearest" });
    // A shorter table must not make the window scroll back.
    page.style.minHeight = `${Math.max(innerHeight - page.getBoundingClientRect().top, 0) * (scrollY > 0)}px`;
    drawTrail(box, past);
    drawRows(by, box, past);
  }
  trail.scrollLeft = trail.scrollWidth;
  map.replaceChildren(...tilesIn(box, past, { x: 0, y: 0, width: map.clientWidth, height: map.clientHeight }, 0));
  const among = isSame ? [...map.children] : outerTiles();
  makeCurrent(among.find((each) => each.dataset.go === wanted) ?? outerTiles()[0]);
  if (hadFocus) focusWanted = currentTile();
  last = { box, past };
}

// Goes to the nearest box in the arrow's direction; of several, to the one that shares most of its edge.
function moveOnMap(event) {
  const sides = { ArrowRight: ["right", "left"], ArrowLeft: ["left", "right"], ArrowDown: ["bottom", "top"], ArrowUp: ["top", "bottom"] };
  if (!sides[event.key] || event.altKey || event.metaKey || !currentTile()) return;
  event.preventDefault();
  const [front, back] = sides[event.key];
  const sign = ["right", "bottom"].includes(front) ? 1 : -1;
  const [start, end] = ["right", "left"].includes(front) ? ["top", "bottom"] : ["left", "right"];
  const from = currentTile().getBoundingClientRect();
  const ahead = outerTiles().flatMap((each) => {
    const to = each.getBoundingClientRect();
    const [gap, shared] = [Math.round(sign * (to[back] - from[front])), Math.min(to[end], from[end]) - Math.max(to[start], from[start])];
    return each !== currentTile() && gap >= 0 && shared > 0.1 ? { each, gap, shared } : [];
  });
  (ahead.sort((a, b) => a.gap - b.gap || b.shared - a.shared)[0]?.each ?? currentTile()).focus();
}

byId("map").addEventListener("focusin", (event) => makeCurrent(event.target));
byId("map").onkeydown = (event) => {
  moveOnMap(event);
  const { box, past } = shownSize();
  const above = crumbsTo(box, past).at(-2);
  if (!["Escape", "Backspace"].includes(event.key) || !above) return;
  event.stopPropagation();
  location.hash = addressWith(changesOf(above[1]));
};
