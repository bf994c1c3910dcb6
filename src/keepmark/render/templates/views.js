// The ways to nest an image's bytes. Each gives a tree of boxes: { name, size, own, item, keys, parent, children }.
const LINKER = "(padding and linker-made)";
const LIBRARIES = "(toolchain)";

// Each gives the names of the boxes around an item, outermost first.
const GROUPINGS = {
  directory: (file) => file.branches,
  archive: (file) => [file.archive, file.member].filter(Boolean),
  file: (file) => [file.label],
  section: (file, item) => [outputs[tree.output[item]].name, file.label],
};

// `region` is a row of `regions`, or NONE for the whole image.
const ownIn = (item, region) => tree.own[item] * (region === NONE ? 1 : (outputs[tree.output[item]]?.shares[region] ?? 0));
const retainedIn = (item, region) => (region === NONE ? tree.retained : tree.regions[region])[item];
const newBox = (name, keys, item = NONE) => ({ name, keys, item, size: 0, own: 0, parent: null, children: [] });

function nest(box, parent) {
  box.parent = parent;
  parent.children.push(box);
  return box;
}

const keysOf = (item) => [tree.name[item], keyOf(tree.file[item])].filter(Boolean);

function retainedView(root, region) {
  const boxes = tree.name.map((name, item) => {
    const size = retainedIn(item, region);
    return size && Object.assign(newBox(name, keysOf(item), item), { size, own: ownIn(item, region) });
  });
  for (const box of boxes) if (box) nest(box, boxes[tree.dominator[box.item]] || root);
  // What retains a whole member also retains its padding and unwind data, so the linker's own boxes give that up.
  const sum = (boxes) => boxes.reduce((sum, box) => sum + box.size, 0);
  root.size = tree.own.reduce((sum, _, item) => sum + ownIn(item, region), 0);
  const spare = root.children.filter((box) => tree.file[box.item] === NONE);
  let [excess, left] = [sum(root.children) - root.size, sum(spare)];
  for (const box of spare) {
    const given = Math.min(Math.round((excess * box.size) / left), box.size);
    [excess, left] = [excess - given, left - box.size];
    box.own = box.size -= given;
    if (given) box.name += ", less what others retain";
  }
  root.children = root.children.filter((box) => box.size);
  return ([name, file]) => (name && boxes.find((box) => box && box.keys[0] === name && box.keys[1] === file)) || root;
}

function groupedView(root, region, grouping) {
  const inside = new Map();
  function boxIn(parent, name) {
    if (!inside.has(parent)) inside.set(parent, new Map());
    const named = inside.get(parent);
    if (!named.has(name)) named.set(name, nest(newBox(name, [...parent.keys, name]), parent));
    return named.get(name);
  }
  tree.name.forEach((name, item) => {
    const size = ownIn(item, region);
    if (!size) return;
    const file = files[tree.file[item]];
    const path = file ? GROUPINGS[grouping](file, item) : [grouping === "section" ? outputs[tree.output[item]].name : LINKER];
    for (let box = nest(newBox(name, null, item), path.reduce(boxIn, root)); box; box = box.parent) box.size += size;
  });
  // A directory that holds just one other reads as one path.
  for (const box of grouping === "directory" ? [...inside.keys()].reverse() : []) {
    const [only] = box.children;
    if (box === root || box.name === LIBRARIES || box.children.length > 1 || only.item !== NONE) continue;
    const siblings = box.parent.children;
    siblings[siblings.indexOf(box)] = Object.assign(only, { name: `${box.name}/${only.name}`.replace("//", "/"), parent: box.parent });
    box.mergedInto = only;
  }
  return (keys) => {
    let box = keys.reduce((above, key) => inside.get(above)?.get(key) ?? above, root);
    while (box.mergedInto) box = box.mergedInto;
    return box;
  };
}

const views = new Map();

// A function from the keys of a box to that box, or to the nearest above it that exists.
function viewOf(by, region) {
  const key = `${by} ${region}`;
  if (!views.has(key)) {
    const root = newBox(regions[region]?.name ?? "Whole image", []);
    views.set(key, by === "retained" ? retainedView(root, region) : groupedView(root, region, by));
  }
  return views.get(key);
}

const largestIn = (box) => box.children.sort((a, b) => b.size - a.size);
const hueOf = (box) => (box.item === NONE ? hueOf(largestIn(box)[0]) : (tree.file[box.item] * 137.5 + 210) % 360);

// Where a click on a box leads: into it if it holds others, and to its symbol if it is one.
function toBox(box) {
  const into = box.children.length ? { at: box.keys, past: "" } : {};
  return box.item === NONE ? into : { ...into, ...toItem(box.item) };
}
