"""What the report's scripts read: every kept item and definition, with all that `why` says of each."""

import os
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice, pairwise
from typing import Any

from keepmark.explain import subjects
from keepmark.explain.definitions import describe
from keepmark.explain.why import NO_CUT, NO_GC, missing_lines
from keepmark.explain.wording import cut_lines, load_phrase, sites_phrase
from keepmark.gate.rules import CODES
from keepmark.graph.kinds import EDGE_PHRASES, ROOT_PHRASES, UNREACHED, Edge
from keepmark.link.facts import base_name
from keepmark.model.answers import Cut
from keepmark.model.fates import Cause
from keepmark.objects.traits import NO_ROW
from keepmark.query.address_map import address_map
from keepmark.query.calls import LARGE_LINK_EDGES
from keepmark.query.cuts import CutSearch, Retention
from keepmark.query.groups import source_path
from keepmark.query.image import Image
from keepmark.query.lines import Ends
from keepmark.query.listing import NONE, index_of, referrers_of, tree_of
from keepmark.record import codec
from keepmark.render.address_map import described
from keepmark.render.terminal import printable, spans

# Limits on the work for a very large link. What they leave out, the page refers to `why` for.
MOST_STEPS = 20_000_000
MOST_STEPS_IN_A_LARGE_LINK = 4_000_000
MOST_REFERENCES_WITH_LINES = 60_000
MOST_LOSSES_EXPLAINED = 10_000
MOST_LOSSES_IN_A_LARGE_LINK = 500
ITEMS_AT_ONCE = 100
MOST_LINES = 8
MOST_CUT_REFERENCES = 50
MOST_SAVINGS = 8

TEXT, CODE, NAME = range(3)  # the kinds of a sentence's parts
Json = dict[str, Any]


class PageData:
    """Its *items* are those of `listing.Tree`, and then the imports."""

    def __init__(self, image: Image) -> None:
        self._image, self._record = image, image.record
        self.tree = tree_of(image)
        self.index, self._syms = index_of(image, self.tree)
        self._referrers = referrers_of(image, self.tree)
        self._nodes: list[int] = image.sizes.nodes.tolist()
        self._files = [self._file(row) for row in range(len(self._record.files))]
        self._tell_namesakes_apart()
        self._imports: dict[int, tuple[str, list[int]]] = {}  # by item: its spelling and its kept users
        for symbol, library in subjects.imports(image, "*"):
            self._add_import(symbol, library)
        self.names = {*self.tree.name, *self.index.name, *self.index.symbol} - {""}
        self._is_large = len(self._record.referrers.referrer) > LARGE_LINK_EDGES
        self._sentences: dict[str, int] = {}
        self._lines = self._find_lines()
        self._retentions = self._find_cuts()

    def first(self) -> Json:
        """Enough to draw the overview and the size map."""
        footprint = self._record.footprint
        columns = range(len(footprint.regions))
        maps = {
            region.name: [(f"{row.address:#010x}", described(row), row.size) for row in region.rows]
            for region in (address_map(self._record) if self._record.part(codec.ADDRESSES) else ())
        }
        return {
            "image": printable(os.path.basename(self._record.image_path)),
            "tree": self.tree._replace(name=_safe(self.tree.name))._asdict(),
            "files": self._files,
            "regions": [
                {"name": printable(each.name), "used": each.used, "map": maps.get(each.name)}
                for each in footprint.regions
            ],
            "outputs": [
                {"name": printable(each.name), "shares": list(map(each.regions.count, columns))}
                for each in footprint.outputs
            ],
            "reference": Edge.REFERENCE.value,
            "edges": {edge.value: phrase for edge, phrase in EDGE_PHRASES.items()},
            "edgeNames": {edge.value: edge.label for edge in Edge},
            "roots": {root.value: phrase for root, phrase in ROOT_PHRASES.items()},
            "causes": {cause.value: self._parts(CODES[cause].summary) for cause in Cause},
            "notes": list(map(self._parts, self._notes())),
        }

    def more(self) -> Json:
        """For the search, and the panel about one symbol."""
        image, items = self._image, self._image.sizes.row_of_node
        cuts = {item: self._cut_lines(retention) for item, retention in self._retentions.items()}
        accounts = self._accounts()
        files = set(self.tree.file).intersection(range(len(self._record.files)))
        loads = {
            file: [self._sentence(load_phrase(each)) for each in image.loaded_by(file)] for file in files
        }
        rows = (self._record.nodes.definition[node] for node in self._nodes)
        addresses = (image.addresses.of_definition(row).address for row in rows)
        marked = (each for each in image.symtab.marked if image.loss(each) is None)
        return {
            "index": self.index._replace(
                name=_safe(self.index.name), symbol=_safe(self.index.symbol)
            )._asdict(),
            "edges": self._referrers._asdict(),
            "lines": self._lines,
            "cuts": cuts,
            "gates": {item: gate for item in self._retentions if (gate := self._last_gate(item)) != NONE},
            "loads": loads,
            "accounts": accounts,
            "addresses": ["" if each is None else f"{each:08x}" for each in addresses],
            "places": {
                int(items[self._record.definitions.node[each.row]]): printable(image.symtab.whereabouts(each))
                for each in marked
            },
            "rootKinds": {
                int(items[node]): ", ".join(image.nodes.root_kinds(node)) for node in image.nodes.roots
            },
            "sentences": list(map(self._parts, self._sentences)),
        }

    def savings(self) -> list[tuple[int, str, Cut]]:
        """The definitions in libraries that own code would save most without: item, name and cut."""
        best: dict[frozenset[str], tuple[int, str, Cut]] = {}
        for item, retention in self._retentions.items():
            cut, name = retention.cut, self.tree.name[item]
            file = self.tree.file[item]
            is_librarys = file in self._record.system_files and self._record.files[file].member
            if (
                cut
                and cut.frees
                and is_librarys
                and name in (targets := {each.target for each in cut.references})
            ):
                best.setdefault(frozenset(targets), (item, name, cut))
        return sorted(best.values(), key=lambda each: -(each[2].frees or 0))[:MOST_SAVINGS]

    def _file(self, row: int) -> Json:
        file, path = self._record.files[row], printable(source_path(self._image.symtab, row))
        folder, source = os.path.split(path)
        is_source = len(self._image.symtab.units.get(row, ())) == 1
        return {
            "label": printable(base_name(file.label)),
            "archive": printable(os.path.basename(file.path)),
            "member": printable(file.member or ""),
            "path": path if is_source else "",
            "directory": re.findall(r"^/?[^/]+|(?<=/)[^/]+", folder),
            "source": source if is_source else printable(base_name(file.label)),
            "isLibrary": row in self._record.system_files,
        }

    def _tell_namesakes_apart(self) -> None:
        """An input goes by its base name, unless another has that too."""
        paths = {os.path.normpath(file.path) for file in self._record.files}
        counts = Counter(map(os.path.basename, paths))
        for shown, file in zip(self._files, self._record.files, strict=True):
            if counts[os.path.basename(file.path)] > 1:
                shown.update(label=printable(file.label), archive=printable(file.path))

    def _add_import(self, symbol: str, library: str) -> None:
        image, tree, items = self._image, self.tree, self._image.sizes.row_of_node
        spelt = subjects.spelling(image, symbol)
        users = [node for node in image.lines.users_of(spelt) if self._record.nodes.cause[node] != UNREACHED]
        if not users:
            return
        item, name = len(tree.name), image.symtab.readable(symbol)
        shared = {"label": printable(library), "isShared": True, "isLibrary": True}
        if shared not in self._files[len(self._record.files) :]:
            self._files.append(shared)
        file = self._files.index(shared, len(self._record.files))
        previous = int(items[subjects.nearest_of(image, users)])
        tree.name.append(name)
        numbers = [(tree.file, file), (tree.previous, previous), (tree.edge, Edge.REFERENCE.value)]
        numbers += [
            (self.index.file, file),
            (self.index.item, item),
            (tree.output, NONE),
            (tree.dominator, NONE),
        ]
        for column, value in [*numbers, *((each, 0) for each in (tree.own, tree.retained, *tree.regions))]:
            column.append(value)
        self.index.name.append("")
        self.index.symbol.append(symbol * (symbol != name))
        self.index.loss.append("")
        self._referrers.source.extend(items[users].tolist())
        self._referrers.kind.extend([Edge.REFERENCE.value] * len(users))
        self._referrers.first.append(len(self._referrers.source))
        self._imports[item] = spelt, users

    def _find_lines(self) -> dict[int, str]:
        """By row of the edges. Those on chains come first."""
        first, sources, kinds = self._referrers
        if not self._image.lines.are_any:
            return {}
        wanted: list[tuple[bool, int, Ends]] = []
        for item, (start, end) in enumerate(pairwise(first)):
            for row in (row for row in range(start, end) if kinds[row] == Edge.REFERENCE):
                target = self._imports[item][0] if item in self._imports else self._nodes[item]
                wanted.append(
                    (sources[row] != self.tree.previous[item], row, (self._nodes[sources[row]], target))
                )
        chosen = {row: ends for _, row, ends in sorted(wanted)[:MOST_REFERENCES_WITH_LINES]}
        self._image.lines.fetch(chosen.values())
        sites = {row: self._image.lines.of(*ends) for row, ends in chosen.items()}
        return {row: printable(sites_phrase(each, MOST_LINES)) for row, each in sites.items() if each}

    def _find_cuts(self) -> dict[int, Retention]:
        """By item, for as many as the limit allows, largest first."""
        steps = MOST_STEPS_IN_A_LARGE_LINK if self._is_large else MOST_STEPS
        search = CutSearch(self._image, steps)
        found: dict[int, Retention] = {}
        order = sorted(range(len(self._nodes)), key=lambda item: -self.tree.retained[item])
        for start in range(0, len(order), ITEMS_AT_ONCE):
            items = order[start : start + ITEMS_AT_ONCE]
            retentions = search.of([self._nodes[item] for item in items])
            found |= {item: each for item, each in zip(items, retentions, strict=True) if each.complete}
            if not all(each.complete for each in retentions):
                break
        search = CutSearch(self._image, steps / 10)
        imported = {item: search.of_all((), users, spelt) for item, (spelt, users) in self._imports.items()}
        return found | {item: each for item, each in imported.items() if each.complete}

    def _last_gate(self, item: int) -> int:
        """The last step before it that every chain passes."""
        names, step = self._retentions[item].unavoidable, self.tree.previous[item]
        while names and step != NONE:
            if self._image.nodes.step(self._nodes[step]).name == names[-1]:
                return step
            step = self.tree.previous[step]
        return NONE

    def _cut_lines(self, retention: Retention) -> list[int]:
        none = NO_CUT if self._record.options["gc_sections"] else NO_GC
        return list(
            map(self._sentence, cut_lines(retention.cut, MOST_CUT_REFERENCES) if retention.cut else [none])
        )

    def _accounts(self) -> dict[int, tuple[str, int, int]]:
        """By entry: the place, reason and fix of each loss. Marks come first, and libraries last."""
        lost = [entry for entry, loss in enumerate(self.index.loss) if loss]
        lost.sort(
            key=lambda entry: (
                not (each := self._syms[entry]).marked,
                each.file in self._record.system_files,
            )
        )
        accounts = {}
        for entry in lost[: MOST_LOSSES_IN_A_LARGE_LINK if self._is_large else MOST_LOSSES_EXPLAINED]:
            told = describe(self._image, self._syms[entry])
            place = printable(f"{told.file or ''}{f':{told.line}' * bool(told.line)}")
            reason = f"{told.reason[:1].upper()}{told.reason[1:]}."
            accounts[entry] = place, self._sentence(reason), self._sentence(told.fix) if told.fix else NONE
        return accounts

    def _notes(self) -> list[str]:
        """Why there are no lines, if there are none."""
        if self._lines:
            return []
        own = (node for node in self._nodes if self._image.nodes.is_own(node))
        rows = (self._record.nodes.definition[node] for node in own)
        named = (self._image.symtab.sym(row) for row in rows if row != NO_ROW)
        sample = [describe(self._image, each, with_lines=False) for each in islice(named, ITEMS_AT_ONCE)]
        return missing_lines(self._image, sample)

    def _sentence(self, text: str) -> int:
        return self._sentences.setdefault(text, len(self._sentences))

    def _parts(self, sentence: str) -> list[tuple[str, int]]:
        return [
            (printable(part), NAME if is_code and part in self.names else CODE if is_code else TEXT)
            for part, is_code in spans(sentence)
        ]


def _safe(texts: Iterable[str]) -> list[str]:
    return list(map(printable, texts))
