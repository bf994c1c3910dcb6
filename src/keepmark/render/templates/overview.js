// The first page: what fills each region.
const MOST_FILLERS = 6;

// The largest parts of a region. A box that is most of it says little, so its own parts take its place.
function fillersOf(root) {
  let boxes = root.children;
  for (;;) {
    const wide = boxes.find(
      (box) => (box.name === LIBRARIES || 2 * box.size > root.size) && box.children.some((child) => child.item === NONE),
    );
    if (!wide || (wide.name !== LIBRARIES && wide.keys[0] === LIBRARIES)) return boxes.toSorted((a, b) => b.size - a.size);
    boxes = [...boxes.filter((box) => box !== wide), ...wide.children];
  }
}

function drawRegion(card) {
  const region = Number(card.dataset.region);
  const root = viewOf("directory", region)([]);
  const toSize = (by, at) => ({ page: "size", by, region: regions[region]?.name ?? "", at, past: "" });
  const fillers = fillersOf(root);
  const shown = fillers.slice(0, MOST_FILLERS);
  const nameOf = ({ keys, name }) => (keys[0] === LIBRARIES ? name : "…/".repeat(keys.length > 2) + keys.slice(-2).join("/"));
  const swatch = (at) => element("span", { className: `swatch series-${at}` });
  const rest = shown.reduce((rest, box) => rest - box.size, root.size);
  // A region's use counts the gaps between its sections, and those belong to no file.
  const used = Math.max(regions[region]?.used ?? 0, root.size);
  const gaps = used - root.size;

  const series = [...shown.keys(), "rest", "gaps"];
  const segments = [...shown.map((box) => box.size), rest, gaps].map((size, at) => {
    const segment = element("span", { className: `series-${series[at]}` });
    segment.style.flexGrow = size;
    return size ? segment : "";
  });
  card.querySelector(".used").replaceChildren(...segments);

  const parts = shown.map((box, at) => [
    element("span", {}, swatch(at), Object.assign(link(toSize("directory", box.keys), "name", nameOf(box)), { title: box.keys.join("/") })),
    number(box.size),
    percent(box.size, used),
  ]);
  const others = link(toSize("directory", ""), "", `${number(fillers.length - shown.length)} more`);
  if (rest) parts.push([element("span", {}, swatch("rest"), others), number(rest), percent(rest, used)]);
  if (gaps) parts.push([element("span", {}, swatch("gaps"), "Gaps between sections"), number(gaps), percent(gaps, used)]);

  const items = [...tree.own.keys()].filter((item) => tree.file[item] !== NONE && ownIn(item, region));
  const largest = items.sort((a, b) => ownIn(b, region) - ownIn(a, region)).slice(0, parts.length > 3 ? parts.length : 4);
  const symbols = largest.map((item) => [itemLink(item), number(ownIn(item, region))]);
  card.querySelector(".pair").replaceChildren(table(["What fills it", "Bytes", "Share"], parts), table(["Largest symbols", "Bytes"], symbols));

  const ranges = (regions[region]?.map ?? []).map(([address, name, size]) => [`${address}  ${name}`, number(size)]);
  card.querySelector(".address-map")?.replaceChildren(table(["Address and contents", "Bytes"], ranges));
}

const drawOverview = () => document.querySelectorAll("[data-region]").forEach(drawRegion);
