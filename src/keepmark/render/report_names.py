"""What the report calls each definition, and how its links tell namesakes apart.

A link holds a label and a file. Neither is a row's number, so a link also works in a later build's report.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from keepmark import demangle
from keepmark.model.findings import Finding
from keepmark.objects.traits import NO_ROW
from keepmark.query.image import Image
from keepmark.query.listing import NONE, Index, Referrers, Tree
from keepmark.query.symtab import SymbolRef
from keepmark.render.terminal import printable

DELETING_DESTRUCTOR = re.compile(r"_ZN.*D0Ev$")


class Link(NamedTuple):
    label: str
    file: str = ""  # empty if the name fits several definitions; the page then offers them all


class Names:
    """Its *rows* are the entries of the index, and then the items that have no entry."""

    def __init__(
        self,
        image: Image,
        tree: Tree,
        index: Index,
        sym_of: Callable[[int], SymbolRef | None],
        referrers: Referrers,
        file_keys: Sequence[str],
    ) -> None:
        self._image, self._tree, self._sym_of, self._referrers = image, tree, sym_of, referrers
        self._keys = [*file_keys, ""]  # The last is for the bytes of no one input.
        named = {item for name, item in zip(index.name, index.item, strict=True) if not name}
        others = [item for item in range(len(tree.name)) if item not in named]
        self._item = index.item + others
        self._file = index.file + [tree.file[item] for item in others]
        self._symbol = index.symbol + [""] * len(others)
        own_names = index.name + [""] * len(others)
        plain = [name or tree.name[item] for name, item in zip(own_names, self._item, strict=True)]
        self._rows: dict[str, list[int]] = {}
        for row, name in enumerate(plain):
            self._rows.setdefault(name, []).append(row)
        self._labels = [demangle.within(name) if "_Z" in name else name for name in plain]
        for rows in self._rows.values():
            if len(rows) > 1:
                self._tell_apart(rows)
        self._labels = list(map(printable, self._labels))
        self.of_items = [""] * len(tree.name)
        for label, name, item in zip(self._labels, own_names, self._item, strict=True):
            if not name:
                self.of_items[item] = label
        self.of_entries = [label * bool(name) for label, name in zip(self._labels, index.name, strict=False)]
        self._by_symbol: dict[str, list[int]] | None = None

    def to_item(self, item: int) -> Link:
        return Link(self.of_items[item], self._keys[self._tree.file[item]])

    def find(
        self,
        name: str,
        symbol: str | None = None,
        object: str | None = None,
        place: tuple[str | None, int | None] = (None, None),
        user: str | None = None,
        used: str | None = None,
    ) -> Link | None:
        """None if the image has nothing of that name. Every other argument only chooses among namesakes.

        `user` names something that refers to it, and `used` something that it refers to.
        """
        rows = self._candidates(name)
        files, (path, line) = self._image.record.files, place
        tests: list[tuple[str | int | None, Callable[[int], bool]]] = [
            (symbol, lambda row: (self._symbol[row] or name) == symbol),
            (
                object,
                lambda row: 0 <= self._file[row] < len(files) and files[self._file[row]].label == object,
            ),
            (path, lambda row: self._place(row)[0] == path),
            (line, lambda row: self._place(row)[1] == line),
            (user, lambda row: any(self._tree.name[each] == user for each in self._users(row))),
            (
                used,
                lambda row: any(self._item[row] in self._users(to) for to in self._candidates(used or "")),
            ),
        ]
        for given, fits in tests:
            if given and len(rows) > 1:
                rows = list(filter(fits, rows)) or rows
        links = {Link(self._labels[row], self._keys[self._file[row]]) for row in rows}
        return Link(printable(name)) if len(links) > 1 else next(iter(links), None)

    def of_finding(self, finding: Finding) -> dict[str, Link | None]:
        """The links for its subject and its chain. With a chain, its place is that of a reference."""
        found = {finding.name: self.find(finding.name, place=(None, None) if finding.chain else finding[3:5])}
        names = [each.name for each in finding.chain]
        for user, name, used in zip([None, *names], names, [*names[1:], None], strict=False):
            found[name] = self.find(name, user=user, used=used)
        return found

    def item_of(self, link: Link | None, name: str) -> int:
        """NONE if the link leads to no one item."""
        rows = (
            row for row in self._candidates(name) if link == (self._labels[row], self._keys[self._file[row]])
        )
        return next((self._item[row] for row in rows), NONE)

    def _candidates(self, name: str) -> list[int]:
        if name in self._rows or not name.startswith(("_Z", "__Z", "_R", "?")):
            return self._rows.get(name, [])
        if self._by_symbol is None:
            self._by_symbol = {}
            for row, symbol in enumerate(self._symbol):
                self._by_symbol.setdefault(symbol, []).append(row)
        return self._by_symbol.get(name, [])

    def _users(self, row: int) -> list[int]:
        item, first = self._item[row], self._referrers.first
        return [] if item == NONE else self._referrers.source[first[item] : first[item + 1]]

    def _place(self, row: int) -> tuple[str | None, int | None]:
        """As a finding has it."""
        if not (sym := self._sym_of(row)):
            return None, None
        file, line = self._image.symtab.place(sym)
        return file or self._image.record.files[self._file[row]].label, line

    def _tell_apart(self, rows: list[int]) -> None:
        """Overloads get their parameters. What is still alike within a file gets its kind, or a number."""
        if not self._are_several(rows):
            return
        without_prefix = self._image.symtab.without_prefix
        symbols = {row: without_prefix(self._symbol[row]) for row in rows}
        parameters = {each: demangle.parameters(each) for each in set(symbols.values())}
        for row in rows if len(set(parameters.values())) > 1 else ():
            self._labels[row] += parameters[symbols[row]]
        for alike in self._alike(rows):
            for row in alike:
                plain = demangle.without_suffix(symbols[row])
                kind = "deleting" * bool(DELETING_DESTRUCTOR.match(plain)) + symbols[row][len(plain) :]
                self._labels[row] += f" [{kind}]" * bool(kind)
            for still_alike in self._alike(alike):
                numbers: dict[int, int] = {}
                for row in sorted(still_alike, key=lambda row: self._item[row] == NONE):
                    number = numbers.setdefault(self._identity(row), len(numbers) + 1)
                    self._labels[row] += f" [{number}]" * (number > 1)

    def _alike(self, rows: list[int]) -> Iterator[list[int]]:
        groups = defaultdict(list)
        for row in rows:
            groups[self._labels[row], self._keys[self._file[row]]].append(row)
        return (each for each in groups.values() if len(each) > 1 and self._are_several(each))

    def _are_several(self, rows: list[int]) -> bool:
        """A constructor, say, has two symbols for the same bytes."""
        return len(set(map(self._identity, rows))) > 1

    def _identity(self, row: int) -> int:
        if self._item[row] != NONE:
            return self._item[row]
        sym, record = self._sym_of(row), self._image.record
        definition = sym.row if sym else NO_ROW
        node = (
            len(record.nodes.section) + row if definition == NO_ROW else record.definitions.node[definition]
        )
        return -1 - node
