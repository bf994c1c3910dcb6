// Draws what the address asks for. A part is drawn again only if something that it shows has changed.
const PAGES = [...document.querySelectorAll("main > section")];
const TABS = [...document.querySelectorAll("#tabs a")];
const drawn = new Map();

function ifChanged(drawPart, ...inputs) {
  const key = JSON.stringify(inputs);
  if (drawn.get(drawPart) !== key) drawPart();
  drawn.set(drawPart, key);
}

function draw() {
  state = new URLSearchParams(location.hash.slice(1));
  const page = PAGES.find((each) => each.id === state.get("page")) ?? PAGES[0];
  const values = (...keys) => keys.map((key) => state.getAll(key));
  for (const each of PAGES) each.hidden = each !== page;
  for (const tab of TABS) tab.ariaCurrent = new URLSearchParams(tab.dataset.go).get("page") === page.id ? "page" : null;
  const query = page.id === "search" ? (state.get("q") ?? "") : "";
  if (byId("query").value !== query) byId("query").value = query;
  document.title = [state.get("symbol"), data.image, "keepmark"].filter(Boolean).join(" · ");

  ifChanged(drawDetail, values("symbol", "in"), Boolean(more));
  if (page.id === "overview") ifChanged(drawOverview);
  if (page.id === "search") ifChanged(drawSearch, values("q"), Boolean(more));
  if (page.id === "size") ifChanged(drawSize, values("by", "region", "at", "past"), byId("map").clientWidth);
  const selected = byId("detail").hidden ? null : byId("detail").dataset.item;
  for (const each of byId("map").children) each.ariaCurrent = selected >= 0 && each.dataset.item === selected ? "true" : null;
  for (const part of [document.querySelector("header"), page, byId("detail")]) {
    for (const each of part.querySelectorAll("[data-go]")) each.href = addressWith(new URLSearchParams(each.dataset.go));
  }
  // A link can take the focus only once it has its `href`.
  focusWanted?.focus({ preventScroll: true });
  focusWanted = null;
}

document.onkeydown = (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "Escape" && state.has("symbol")) location.hash = addressWith(changesOf(CLOSED));
  if (event.target === byId("query")) return;
  if (event.key === "d") byId("detail").focus({ preventScroll: true });
  // The panel was opened from the map, so the arrows go on from that box.
  if (event.target === byId("detail") && opener?.matches(".tile") && !byId("size").hidden) moveOnMap(event);
  TABS[event.key - 1]?.click();
  if (event.key !== "/") return;
  event.preventDefault();
  byId("query").select();
};

addEventListener("hashchange", draw);
addEventListener("resize", draw);
draw();
document.body.dataset.state = "drawn";
more = await unpack("more");
draw();
if (state.get("page") === "search" && !state.has("symbol")) preview(resultLinks()[0]);
document.body.dataset.state = "loaded";
