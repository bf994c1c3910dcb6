// The panel that tells of one symbol, as `keepmark why` does.
const MOST_NEIGHBOURS = 200;

const entryName = (entry) => more.index.name[entry] || tree.name[more.index.item[entry]];
// An id is an item, or past those an entry that is in no item.
const toEntry = (entry) =>
  more.index.loss[entry] ? { symbol: entryName(entry), id: String(tree.name.length + entry) } : toItem(more.index.item[entry], entryName(entry));

// The item or the entry that the address means, or null.
function subject() {
  const name = state.get("symbol");
  const { index } = more;
  const id = state.has("id") ? Number(state.get("id")) : NONE;
  if (tree.name[id] === name) return { item: id };
  const entries = [...index.item.keys()].filter((entry) => entryName(entry) === name || index.symbol[entry] === name);
  const meant = entries.find((entry) => id !== NONE && toEntry(entry).id === String(id)) ?? entries.find((entry) => !index.loss[entry]);
  const item = meant === undefined ? tree.name.indexOf(name) : index.item[meant];
  if (item !== NONE) return { item };
  return entries.length ? { item: NONE, entry: meant ?? entries[0] } : null;
}

function rowsInto(item) {
  const { first } = more.edges;
  return Array.from({ length: first[item + 1] - first[item] }, (_, at) => first[item] + at);
}

const lineOf = (row) => (more.lines[row] ? element("span", { className: "line" }, more.lines[row]) : "");
const heading = (text) => element("h3", {}, text);

function facts(pairs) {
  const known = pairs.filter(([, value]) => value);
  return element("dl", {}, ...known.flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, ...[value].flat())]));
}

function chainOf(item, name) {
  const gates = new Set();
  for (let gate = more.gates[item]; gate !== undefined; gate = more.gates[gate]) gates.add(gate);
  const steps = ancestry(item, tree.previous).map((step, at) => {
    const named = itemLink(step, step === item ? name : tree.name[step]);
    const phrase = at ? data.edges[tree.edge[step]] : `(${data.roots[tree.edge[step]] ?? "kept, and keepmark cannot say why"})`;
    const row = rowsInto(step).find((each) => more.edges.source[each] === tree.previous[step] && more.lines[each]);
    const words = at ? [quiet(phrase), " ", named, lineOf(row)] : [named, " ", quiet(phrase)];
    return element("li", { className: gates.has(step) ? "gate" : "", title: files[tree.file[step]].label }, ...words);
  });
  const hasGates = steps.some((step) => step.className);
  return [
    heading("Why it is there"),
    element("ol", { id: "chain" }, ...steps),
    hasGates ? paragraph(quiet("Every chain passes the steps in bold.")) : "",
  ];
}

function loadsOf(item) {
  const steps = (more.loads[tree.file[item]] ?? []).map((each) => element("li", {}, ...prose(more.sentences[each])));
  return steps.length ? [heading("Why its member was loaded"), element("ol", { id: "loads" }, ...steps)] : [];
}

function cutOf(item, name) {
  const [sentence, ...references] = (more.cuts[item] ?? []).map((each) => prose(more.sentences[each]));
  const unknown = ["This link is too large to search for every cut. ", code("keepmark why --all"), " finds that of ", code(name), "."];
  const list = element("ul", {}, ...references.map((words) => element("li", {}, ...words)));
  const lead = element(references.length ? "summary" : "p", {}, ...(sentence ?? unknown));
  const cut = element(references.length ? "details" : "div", { id: "cut", open: references.length <= 4 }, lead, list);
  return [heading("The cut that removes it"), cut];
}

// `rows` pairs an item with what to say after it.
function folded(id, title, rows) {
  const shown = rows.slice(0, MOST_NEIGHBOURS).map(([item, ...remark]) => element("li", {}, itemLink(item), ...remark));
  if (rows.length > shown.length) shown.push(element("li", {}, quiet(`and ${number(rows.length - shown.length)} more`)));
  const summary = element("summary", {}, `${title} `, quiet(number(rows.length)));
  return rows.length ? element("details", { id, open: rows.length <= 8 }, summary, element("ul", {}, ...shown)) : "";
}

function neighboursOf(item) {
  const { first, source, kind } = more.edges;
  const remark = (row) => (kind[row] === data.reference ? lineOf(row) : quiet(` (${data.edgeNames[kind[row]]})`));
  const targets = [];
  for (let target = 0, row = 0; row < source.length; row++) {
    while (row >= first[target + 1]) target++;
    if (source[row] === item && kind[row] === data.reference) targets.push([target, remark(row)]);
  }
  const reaching = new Set([item]);
  for (const each of reaching) for (let row = first[each]; row < first[each + 1]; row++) reaching.add(source[row]);
  const roots = [...reaching].filter((each) => more.rootKinds[each]);
  return [
    folded("referrers", "Kept by", rowsInto(item).map((row) => [source[row], remark(row)])),
    folded("targets", "Refers to", targets),
    folded("roots", "Roots that reach it", roots.map((each) => [each, quiet(` (${more.rootKinds[each]})`)])),
  ];
}

function keptDetail(item, name) {
  const file = files[tree.file[item]];
  const output = outputs[tree.output[item]];
  const parts = regions.flatMap((region, at) => (retainedIn(item, at) ? `${region.name} ${number(retainedIn(item, at))}` : []));
  const entries = [...more.index.item.keys()].filter((entry) => more.index.item[entry] === item);
  const aliases = [...new Set(entries.map(entryName))].filter((each) => each !== name);
  const symbol = more.index.symbol[entries.find((entry) => entryName(entry) === name)];
  const holder = tree.dominator[item];
  const onMap = { page: "size", by: "retained", region: "", at: holder === NONE ? "" : String(holder), past: "" };
  const sizes = facts([
    ["Own size", !file?.isShared && bytes(tree.own[item])],
    ["Retains", tree.retained[item] && [bytes(tree.retained[item]), parts.length ? ` (${parts.join(", ")}) ` : " ", link(onMap, "", "on the map")]],
    ["Source", more.places[item] ?? (file?.isLibrary ? "" : file?.path)],
    [file?.isShared ? "Library" : "Object", file && (file.isShared ? file.label : link({ page: "size", by: "file", region: "", at: file.label, past: "" }, "", file.label))],
    ["Section", output && [output.name, ...regions.filter((_, at) => output.shares[at]).map((each) => each.name)].join(", ")],
    ["Address", more.addresses[item] && code(`0x${more.addresses[item]}`)],
    ["Also called", aliases.length && code(aliases.join(", "))],
    ["Symbol", symbol && code(symbol)],
  ]);
  const fate = paragraph(element("b", { className: "kept" }, file?.isShared ? "imported" : "kept"));
  if (!file) return [paragraph("These bytes belong to no one input."), sizes];
  const notes = data.notes.map((note) => element("p", { className: "quiet" }, ...prose(note)));
  return [fate, sizes, ...cutOf(item, name), ...chainOf(item, name), ...loadsOf(item), ...neighboursOf(item), ...notes];
}

function lostDetail(entry) {
  const loss = more.index.loss[entry];
  const [place, reason, fix] = more.accounts[entry] ?? [];
  return [
    paragraph(element("b", { className: "lost" }, "lost"), " ", quiet(`[${loss}]`)),
    facts([["Source", place], ["Object", files[more.index.file[entry]].label]]),
    heading("Why it is not there"),
    paragraph(...prose(more.sentences[reason] ?? data.causes[loss])),
    ...(more.sentences[fix] ? [heading("How to keep it"), paragraph(...prose(more.sentences[fix]))] : []),
  ];
}

function drawDetail() {
  const name = state.get("symbol");
  const panel = byId("detail");
  const hadFocus = panel.contains(document.activeElement);
  panel.hidden = !name;
  if (!name) return;
  const found = more && subject();
  let told = [paragraph(more ? "Nothing in this link has that name." : "Loading…")];
  if (found) told = found.item === NONE ? lostDetail(found.entry) : keptDetail(found.item, name);
  const close = Object.assign(link({ symbol: "", id: "" }, "close", "×"), { ariaLabel: "Close", title: "Close (Escape)" });
  panel.replaceChildren(close, element("h2", {}, name), ...told);
  panel.dataset.item = found?.item;
  panel.scrollTop = 0;
  if (hadFocus) panel.focus({ preventScroll: true });
}
