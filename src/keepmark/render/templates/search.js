// The search: symbols, kept or lost; files; and addresses.
const MOST_RESULTS = 100;

function* matches(query) {
  const pattern = new RegExp(query.replace(/[^\w\s*]/g, "\\$&").replace(/\*+/g, ".*"), "i");
  const { index } = more;
  const rankOf = (name, symbol) => (symbol === query || isCalled(name, query) || plainName(name).endsWith(`::${query}`) ? 1 : 0);
  for (let entry = 0; entry < index.item.length; entry++) {
    const [name, symbol, item] = [entryName(entry), index.symbol[entry], index.item[entry]];
    if (pattern.test(name) || (query.length > 2 && symbol.startsWith(query))) {
      yield { name, entry, rank: rankOf(name, symbol), size: tree.retained[item] ?? -1 };
    }
  }
  for (const box of viewOf("file", NONE)([]).children) {
    if (pattern.test(box.name)) yield { name: box.name, box, rank: box.name === query ? 1 : -1, size: box.size };
  }
  if (!/^0x[\da-f]+$/i.test(query)) return;
  for (const [item, start] of more.addresses.entries()) {
    const past = start ? BigInt(query) - BigInt(`0x${start}`) : -1;
    if (past >= 0 && past < tree.own[item]) yield { name: tree.name[item], item, rank: 1, size: tree.retained[item] };
  }
}

function resultRow({ name, entry, item, box, size }) {
  if (box) return [link({ page: "size", by: "file", region: "", at: box.keys, past: "", q: "" }, "name", name), "file", "", number(size)];
  const loss = more.index.loss[entry];
  const file = files[entry === undefined ? tree.file[item] : more.index.file[entry]];
  const fate = element("span", { className: loss ? "lost" : "kept" }, loss ? "lost" : file.isShared ? "imported" : "kept");
  return [link(entry === undefined ? toItem(item) : toEntry(entry), "name", name), fate, quiet(file.label), loss ? "" : number(size)];
}

const resultLinks = () => [...byId("results").querySelectorAll("a")];

function drawSearch() {
  const query = (state.get("q") ?? "").trim();
  const found = query && more ? [...matches(query)].sort((a, b) => b.rank - a.rank || b.size - a.size) : [];
  const count = `${number(found.length)} ${found.length === 1 ? "match" : "matches"}`;
  byId("count").textContent = more ? count + (found.length > MOST_RESULTS ? `; the first ${MOST_RESULTS}` : "") : "Loading…";
  const rows = found.slice(0, MOST_RESULTS).map(resultRow);
  byId("results").replaceChildren(rows.length ? table(["Name", "Fate", "Object", "Retains"], rows, 3) : "");
}

// Typing and moving among the matches replace the address, so that Back leaves the search in one step.
function preview(result) {
  const changes = new URLSearchParams(result?.dataset.go);
  history.replaceState(null, "", addressWith(changes.has("symbol") ? changes : changesOf(CLOSED)));
  draw();
}

byId("query").oninput = () => {
  const isNew = state.get("page") !== "search";
  history[isNew ? "pushState" : "replaceState"](null, "", addressWith(changesOf({ page: "search", q: byId("query").value })));
  draw();
  preview(resultLinks()[0]);
};
byId("query").onkeydown = (event) => {
  if (event.key === "Enter") resultLinks()[0]?.click();
  if (event.key === "ArrowDown") moveFocus(event, resultLinks());
};
byId("results").onkeydown = (event) => {
  moveFocus(event, resultLinks(), byId("query"));
  if (event.defaultPrevented && byId("results").contains(document.activeElement)) preview(document.activeElement);
};
