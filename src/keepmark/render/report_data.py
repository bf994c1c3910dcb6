"""What the report's scripts read: every kept item and definition, with all that `why` says of each."""

import os
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from itertools import islice
from typing import Any

from keepmark import demangle
from keepmark.explain import subjects
from keepmark.explain.definitions import describe
from keepmark.explain.why import NO_CUT, NO_GC, missing_lines
from keepmark.explain.wording import cut_lines, cut_sentence, load_phrase, reference_phrase, sites_phrase
from keepmark.gate.rules import CODES
from keepmark.graph.kinds import EDGE_PHRASES, ROOT_PHRASES, UNREACHED, Edge
from keepmark.link.facts import base_name
from keepmark.model.answers import Cut, Load, Reference
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Cause
from keepmark.names import is_implicit
from keepmark.objects.traits import NO_ROW
from keepmark.query.address_map import address_map
from keepmark.query.calls import LARGE_LINK_EDGES
from keepmark.query.cuts import CutSearch, Retention
from keepmark.query.groups import source_path
from keepmark.query.image import Image
from keepmark.query.lines import Ends
from keepmark.query.listing import NONE, dominators_of, index_of, referrers_of, spellings_of, tree_of
from keepmark.query.tree import branches_to
from keepmark.record import codec
from keepmark.render.address_map import described
from keepmark.render.report_names import Link, Names
from keepmark.render.terminal import printable, spans

# Limits on the work for a very large link. What they leave out, the page refers to `why` for.
MOST_STEPS = 20_000_000
MOST_STEPS_IN_A_LARGE_LINK = 2_000_000
MOST_REFERENCES_WITH_LINES = 60_000
MOST_LOSSES_EXPLAINED = 10_000
MOST_LOSSES_IN_A_LARGE_LINK = 500
ITEMS_AT_ONCE = 100
MOST_LINES = 8
MOST_CUT_REFERENCES = 50
MOST_SAVINGS = 8

Part = str | tuple[str, ...]  # of a sentence: text; or code, followed by its `Link` if it has one
Json = dict[str, Any]
Links = Mapping[str, Link | None]


class PageData:
    """Its *items* are those of `listing.Tree`, and then the imports."""

    def __init__(self, image: Image) -> None:
        self._image, self._record = image, image.record
        spelt = spellings_of(image)
        self.tree = tree_of(image, spelt)
        self.index, self._sym_of = index_of(image, self.tree, spelt)
        self._referrers = referrers_of(image, self.tree)
        self._nodes: list[int] = image.sizes.nodes.tolist()
        self._root, branches = branches_to(image, range(len(self._record.files)))
        self._files = [self._file(row, [name for name, _ in branches[row]]) for row in sorted(branches)]
        self._tell_namesakes_apart()
        self._imports: dict[int, tuple[str, list[int]]] = {}  # by item: its spelling and its kept users
        for symbol, library in subjects.imports(image, "*"):
            self._add_import(symbol, library)
        keys = [each["key"] for each in self._files]
        self.names = Names(image, self.tree, self.index, self._sym_of, self._referrers, keys)
        self._is_large = len(self._record.referrers.referrer) > LARGE_LINK_EDGES
        self._sentences: dict[tuple[Part, ...], int] = {}
        self._phrases: dict[int, int] = {}  # by the identity of a reference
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
            "tree": self.tree._replace(name=self.names.of_items)._asdict(),
            "root": printable(str(self._root)),
            "files": self._files,
            "regions": [
                {"name": printable(each.name), "used": each.used, "map": maps.get(each.name)}
                for each in footprint.regions
            ],
            "outputs": [
                {"name": printable(each.name), "shares": list(map(rows.count, columns))}
                for each, rows in zip(footprint.outputs, footprint.charged_regions(), strict=True)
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
        # Many items have the same cut.
        cuts = {id(each.cut): each.cut for each in self._retentions.values()}
        numbers = {key: number for number, key in enumerate(cuts)}
        cut_sentences = list(map(self._cut_lines, cuts.values()))
        accounts = self._accounts()
        files = set(self.tree.file).intersection(range(len(self._record.files)))
        load_sentence = cache(self._load_sentence)
        loads = {file: list(map(load_sentence, image.loaded_by(file))) for file in files}
        rows = (self._record.nodes.definition[node] for node in self._nodes)
        addresses = map(image.addresses.address_of, rows)
        marked = (each for each in image.symtab.marked if image.loss(each) is None)
        return {
            "index": self.index._replace(
                name=self.names.of_entries, symbol=_safe(self.index.symbol)
            )._asdict(),
            "edges": self._referrers._asdict(),
            "lines": self._lines,
            "cuts": cut_sentences,
            "cutOf": {item: numbers[id(each.cut)] for item, each in self._retentions.items()},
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
            "sentences": list(self._sentences),
        }

    def savings(self) -> list[tuple[Link, Cut]]:
        """The definitions of libraries and vendors that the user's code would save most without."""
        record, best = self._record, dict[str, tuple[Link, Cut]]()
        members = {file for file in record.system_files if record.files[file].member}
        is_lone = record.evidence is EvidenceKind.IMAGE  # so that a library's files may be no members
        foreign = (record.system_files if is_lone else members) | self._image.nodes.vendor_files
        for item, retention in self._retentions.items():
            cut, name = retention.cut, self.tree.name[item]
            if not (cut and cut.frees and self.tree.file[item] in foreign):
                continue
            # A cut that needs other names gone too saves more than doing without this one does.
            if {each.target for each in cut.references if not is_implicit(each.target)} == {name}:
                best.setdefault(name, (self.names.to_item(item), cut))
        return sorted(best.values(), key=lambda each: -(each[1].frees or 0))[:MOST_SAVINGS]

    def _file(self, row: int, branches: list[str]) -> Json:
        """`branches` lead to it in the size tree."""
        file, is_library = self._record.files[row], self._record.is_library(row)
        is_source = len(self._image.symtab.units.get(row, ())) == 1
        return {
            "key": printable("/".join(branches[is_library:]).replace("//", "/")),
            "branches": _safe(branches),
            "label": printable(base_name(file.label)),
            "archive": printable(os.path.basename(file.path)),
            "member": printable(file.member or ""),
            "path": printable(source_path(self._image.symtab, row)) if is_source else "",
            "isLibrary": is_library,
            "isVendor": row in self._image.nodes.vendor_files,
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
        shared = {"key": printable(library), "label": printable(library), "isShared": True, "isLibrary": True}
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
        """By row of the edges, for the references that the project makes. Those on chains come first."""
        first, sources, kinds = self._referrers
        if not self._image.lines.are_any:
            return {}
        is_own = [not self._record.is_library(file) for file in self.tree.file[: len(self._nodes)]]
        wanted: list[tuple[bool, int, Ends]] = []
        for row in (row for row, source in enumerate(sources) if is_own[source]):
            if kinds[row] == Edge.REFERENCE:
                item = bisect_right(first, row) - 1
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
        dominators = [] if self._is_large else dominators_of(self._image)  # They pay only for many cuts.
        order = sorted(range(len(self._nodes)), key=lambda item: -self.tree.retained[item])
        for start in range(0, len(order), ITEMS_AT_ONCE):
            items = order[start : start + ITEMS_AT_ONCE]
            retentions = search.of([self._nodes[item] for item in items], dominators)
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

    def _cut_lines(self, cut: Cut | None) -> list[int]:
        if not cut:
            return [self._sentence(NO_CUT if self._record.options["gc_sections"] else NO_GC)]
        if len(cut.references) == 1:
            return [self._sentence(cut_sentence(cut, MOST_LINES), self._ends(cut.references[0]))]
        shown = cut.references[:MOST_CUT_REFERENCES]
        for each in shown:
            if id(each) not in self._phrases:
                self._phrases[id(each)] = self._sentence(reference_phrase(each), self._ends(each))
        hidden = len(cut.references) - len(shown)
        rest = [self._sentence(f"and {hidden:,} more")] if hidden else []
        return [self._sentence(cut_lines(cut, 0)[0]), *(self._phrases[id(each)] for each in shown), *rest]

    def _ends(self, reference: Reference) -> Links:
        source, target, find = reference.source, reference.target, self.names.find
        if source is None:
            return {target: find(target, object=reference.object)}
        return {source: find(source, object=reference.object, used=target), target: find(target, user=source)}

    def _load_sentence(self, load: Load) -> int:
        ends = (load.source, load.by), (load.symbol, load.member)
        return self._sentence(
            load_phrase(load), {at: self.names.find(at, object=file) for at, file in ends if at}
        )

    def _accounts(self) -> dict[int, tuple[str, int, int]]:
        """By entry: the place, reason and fix of each of the project's losses. Marks come first."""
        system, files = self._record.system_files, self.index.file
        lost = [entry for entry, loss in enumerate(self.index.loss) if loss and files[entry] not in system]
        syms = {entry: sym for entry in lost if (sym := self._sym_of(entry))}
        lost.sort(key=lambda entry: not syms[entry].marked)
        accounts = {}
        for entry in lost[: MOST_LOSSES_IN_A_LARGE_LINK if self._is_large else MOST_LOSSES_EXPLAINED]:
            told = describe(self._image, syms[entry])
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

    def _sentence(self, text: str, links: Links | None = None) -> int:
        return self._sentences.setdefault(self._parts(text, links), len(self._sentences))

    def _parts(self, sentence: str, links: Links | None = None) -> tuple[Part, ...]:
        """`links` are for those of its names that must not be mistaken for a namesake."""
        return tuple(
            (printable(demangle.within(part)), *((links or {}).get(part) or self.names.find(part) or ()))
            if is_code
            else printable(part)
            for part, is_code in spans(sentence)
        )


def _safe(texts: Iterable[str]) -> list[str]:
    return list(map(printable, texts))
