// The size page: a treemap of one box, the trail back from it, and the same as a table.
const MOST_CRUMBS = 7;
const MOST_ROWS = 100;
const SMALLEST_AREA = 500; // square pixels; smaller boxes are drawn as one
const FEWEST_SMALL = 60; // so that going into the smaller boxes always gets somewhere
const TITLE_HEIGHT = 18;
const DEEPEST = 7;

// `past` has a count for each time that the reader went into the smaller boxes: how many larger ones to leave out.
function shownSize() {
  const by = Object.hasOwn(GROUPINGS, state.get("by")) || state.get("by") === "retained" ? state.get("by") : "directory";
  const region = regions.findIndex((each) => each.name === state.get("region"));
  const box = viewOf(by, region)(state.getAll("at"));
  const past = state.getAll("past").map(Number).filter((count) => count > 0 && count < box.children.length);
  return { by, region, box, past };
}

// What to draw inside a box: its larger children, the smaller ones as one, and its own bytes.
function partsOf(box, past, area) {
  const skipped = past.at(-1) ?? 0;
  const inside = largestIn(box).slice(skipped);
  const own = skipped ? 0 : inside.reduce((own, child) => own - child.size, box.size);
  const sum = inside.reduce((sum, child) => sum + child.size, own);
  const isLarge = (child, at) => at < (skipped ? FEWEST_SMALL : 1) || (child.size * area) / sum >= SMALLEST_AREA;
  const parts = inside.filter(isLarge).map((child) => ({ ...child, box: child, changes: toBox(child) }));
  const rest = parts.reduce((rest, part) => rest - part.size, sum - own);
  const changes = { at: box.keys, past: [...past, skipped + parts.length].map(String) };
  if (rest) parts.push({ name: `${number(inside.length - parts.length)} smaller`, size: rest, changes });
  if (own) parts.push({ name: "its own bytes", size: own, changes: toItem(box.item), isOwn: true });
  return parts.sort((a, b) => b.size - a.size);
}

function tile(part, place, depth) {
  const label = `${part.name}, ${bytes(part.size)}`;
  const made = Object.assign(link(part.changes, "tile"), { title: label, ariaLabel: label, tabIndex: -1 });
  if (place.width > 30 && place.height > 14) made.append(element("span", {}, part.name));
  if (place.width > 120 && place.height > 14) made.append(element("span", {}, number(part.size)));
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

function drawTrail(box, past) {
  const size = past.length ? largestIn(box).slice(past.at(-1)).reduce((sum, child) => sum + child.size, 0) : box.size;
  const crumbs = crumbsTo(box, past).map(([name, changes]) => link(changes, "name", name));
  if (crumbs.length > MOST_CRUMBS) crumbs.splice(1, crumbs.length - MOST_CRUMBS, quiet("…"));
  byId("trail").replaceChildren(...crumbs.flatMap((crumb) => [quiet(" › "), crumb]).slice(1), quiet(` ${bytes(size)}`));
}

function drawRows(by, box, past) {
  const skipped = past.at(-1) ?? 0;
  const rows = largestIn(box).slice(skipped, skipped + MOST_ROWS).map((child) => {
    const name = link(toBox(child), "name", child.name);
    const where = by === "retained" ? [quiet(files[tree.file[child.item]]?.label ?? ""), number(child.own)] : [];
    return [name, ...where, number(child.size), percent(child.size, box.size)];
  });
  const headings = by === "retained" ? ["Name", "Object", "Own", "Retained", "Share"] : ["Name", "Bytes", "Share"];
  const left = box.children.length - skipped - rows.length;
  const onward = link({ past: [...past, skipped + rows.length].map(String) }, "", `${number(left)} smaller`);
  byId("rows").replaceChildren(table(headings, rows, by === "retained" ? 2 : 1), left ? paragraph(onward) : "");
}

const outerTiles = () => [...byId("map").querySelectorAll(".outer")];
let lastBox = null;

function drawSize() {
  const { by, region, box, past } = shownSize();
  const map = byId("map");
  const hadFocus = [map, byId("rows"), byId("trail")].some((part) => part.contains(document.activeElement));
  for (const choice of document.querySelectorAll("#size .choices a")) {
    const [[key, value]] = new URLSearchParams(choice.dataset.go);
    choice.ariaCurrent = value === (key === "by" ? by : (regions[region]?.name ?? "")) ? "true" : null;
  }
  byId("map-help").dataset.by = by;
  map.replaceChildren(...tilesIn(box, past, { x: 0, y: 0, width: map.clientWidth, height: map.clientHeight }, 0));
  drawTrail(box, past);
  drawRows(by, box, past);
  // On the way out, the focus goes to the box that was left.
  const left = lastBox?.parent === box && `${lastBox.name}, ${bytes(lastBox.size)}`;
  const first = outerTiles().find((each) => each.title === left) ?? outerTiles()[0];
  if (first) first.tabIndex = 0;
  if (hadFocus && first) queueMicrotask(() => first.focus()); // once it has its `href`
  lastBox = box;
}

byId("map").onkeydown = (event) => {
  moveFocus(event, outerTiles());
  const { box, past } = shownSize();
  const above = crumbsTo(box, past).at(-2);
  if (!["Escape", "Backspace"].includes(event.key) || !above) return;
  event.stopPropagation();
  location.hash = addressWith(changesOf(above[1]));
};
