// The panel that tells of one symbol, as `keepmark why` does.
const MOST_NEIGHBOURS = 200;

const entryName = (entry) => more.index.name[entry] || tree.name[more.index.item[entry]];
const toEntry = (entry) => ({ symbol: entryName(entry), in: keyOf(more.index.file[entry]) });
// A label is a name, and then whatever tells it from its namesakes: parameters, or a word in brackets.
const plainName = (label) => label.replace(/( \[[\w.]+\])+$/, "").replace(/(?<!^|operator)\((?!anonymous ).*\)[ a-z&]*$/, "");
const isCalled = (label, name) => label === name || (label.startsWith(name) && plainName(label) === name);

// Every definition of a label's name, those that were kept first.
function namesakesOf(label) {
  const { index } = more;
  const name = plainName(label);
  const found = new Map();
  index.item.forEach((item, entry) => {
    const isSymbol = index.symbol[entry] === label;
    if (!isSymbol && !isCalled(entryName(entry), name)) return;
    const key = item === NONE ? JSON.stringify(toEntry(entry)) : item;
    if (isSymbol || !found.has(key)) found.set(key, { ...toEntry(entry), item, entry, isSymbol });
  });
  tree.name.forEach((each, item) => isCalled(each, name) && !found.has(item) && found.set(item, { ...toItem(item), item }));
  return [...found.values()].sort((a, b) => (a.item === NONE) - (b.item === NONE));
}

// The one that the address means, or undefined if that is in doubt.
function subjectAmong(namesakes) {
  const [label, file] = [state.get("symbol"), state.get("in")];
  let fitting = namesakes.filter((each) => each.symbol === label || each.isSymbol);
  if (!fitting.length && label === plainName(label)) fitting = namesakes;
  if (file) fitting = fitting.filter((each) => each.in === file);
  const kept = fitting.filter((each) => each.item !== NONE);
  return kept.length === 1 ? kept[0] : fitting.length === 1 ? fitting[0] : undefined;
}

function namesakeList(title, namesakes, isOpen) {
  const rows = namesakes.slice(0, MOST_NEIGHBOURS).map((each) => {
    const named = link({ symbol: each.symbol, in: each.in }, "name", each.symbol);
    return element("li", {}, named, quiet(` ${each.in}${each.item === NONE ? ", lost" : ""}`));
  });
  const summary = element("summary", {}, `${title} `, quiet(number(namesakes.length)));
  return rows.length ? element("details", { id: "namesakes", open: isOpen }, summary, element("ul", {}, ...rows)) : "";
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
  const [sentence, ...references] = (more.cuts[more.cutOf[item]] ?? []).map((each) => prose(more.sentences[each]));
  const unknown = ["This link is too large to search for every cut. ", code("keepmark why --all"), " finds that of ", code(plainName(name)), "."];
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
  const onMap = { page: "size", by: "retained", region: "", at: holder === NONE ? "" : keysOf(holder), past: "" };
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
  const fate = paragraph(element("b", { className: "kept" }, file?.isShared ? "imported" : "kept"), file?.isVendor ? quiet(" in a vendor's code") : "");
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

let opener = null; // what last had the focus outside the panel
document.addEventListener("focusin", (event) => byId("detail").contains(event.target) || (opener = event.target));

function drawDetail() {
  const name = state.get("symbol");
  const panel = byId("detail");
  const hadFocus = panel.contains(document.activeElement);
  panel.hidden = !name;
  if (hadFocus) focusWanted = name ? panel : opener?.matches(".tile") ? currentTile() : opener;
  if (!name) return;
  const namesakes = more ? namesakesOf(name) : [];
  const found = subjectAmong(namesakes);
  let told = [paragraph(more ? "Nothing in this link has that name." : "Loading…")];
  if (found) {
    told = found.item === NONE ? lostDetail(found.entry) : keptDetail(found.item, found.symbol);
    told.push(namesakeList("Others of this name", namesakes.filter((each) => each !== found), false));
  } else if (namesakes.length) {
    const doubt = state.get("in") ? `This link has no such definition in ${state.get("in")}.` : "That name does not fit just one definition.";
    told = [paragraph(doubt), namesakeList("Choose one", namesakes, true)];
  }
  const close = Object.assign(link(CLOSED, "close", "×"), { ariaLabel: "Close", title: "Close (Escape)" });
  panel.replaceChildren(close, element("h2", {}, found?.symbol ?? name), ...told);
  panel.dataset.item = found?.item;
  panel.scrollTop = 0;
}
