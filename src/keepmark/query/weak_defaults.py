"""Weak functions that are in use because nothing replaced them, and the functions that were meant to."""

from collections.abc import Iterator
from functools import cached_property, lru_cache

import numpy as np

from keepmark.graph.arrays import Mask
from keepmark.graph.kinds import Edge, Root
from keepmark.model.fates import Cause
from keepmark.names import is_like_a_handler, is_like_a_vector_section
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait
from keepmark.query.items import Atom, LinkedImage, Symbol

HOLDING_ROOTS = frozenset({Root.SCRIPT_KEEP, Root.RETAIN, Root.VECTOR_TABLE})
NAMING_ROOTS = (Root.ENTRY, Root.SCRIPT_REFERENCE, Root.COMMAND_LINE, Root.EXPORTED)


class WeakDefaults:
    def __init__(self, image: LinkedImage) -> None:
        self._image, self._record = image, image.record
        self._in_table: dict[Atom, bool] = {}

    @cached_property
    def by_name(self) -> dict[str, Symbol]:
        """The weak functions that won their name, inline functions aside, and the script's defaults."""
        record, definitions = self._record, self._record.definitions
        rows = np.flatnonzero(np.asarray(definitions.binding) == Binding.WEAK)
        sections = np.asarray(record.nodes.section)[np.asarray(definitions.node)[rows]]
        is_default = np.asarray(definitions.winner)[rows] == rows
        is_default &= np.asarray(record.sections.group)[sections] == NO_ROW
        is_default &= np.asarray(definitions.kind)[rows] != SymbolKind.DATA
        weak = map(self._image.symbol, rows[is_default].tolist())
        found = [*weak, *filter(None, map(self._image.winner, self.provided))]
        return {each.c_name: each for each in found if not each.c_name.startswith(("_Z", "?"))}

    @cached_property
    def provided(self) -> dict[str, str]:
        """The defaults of `PROVIDE(SysTick = DefaultHandler)` that no object replaced."""
        image = self._image
        return {
            each.name: each.value.name
            for each in (image.script.assignments if image.own_script else ())
            if each.is_provided and each.value.operation == "symbol" and each.value.name != "."
            if (winner := image.winner(each.name)) and winner.is_linkers
        }

    def is_vector(self, default: Symbol) -> bool:
        """Whether it fills a slot of a table that is kept for its own sake, as a vector table is."""
        name = default.c_name
        if not (is_like_a_handler(name) or name in self.provided or len(default.atom.symbols) > 1):
            return False
        if not default.section.has(Trait.PLACEHOLDER):
            return self._is_in_table(default.atom)
        # The optimiser replaced the alias by the function that it stands for.
        return any(self._is_in_table(each.atom) for each in default.object.symbols if each.is_function)

    def _is_in_table(self, atom: Atom) -> bool:
        if atom not in self._in_table:
            self._in_table[atom] = any(
                not HOLDING_ROOTS.isdisjoint(each.section.roots)
                or is_like_a_vector_section(each.section.name)
                for each in atom.referrers()
            )
        return self._in_table[atom]

    def namesakes(self, default: Symbol) -> Iterator[Symbol]:
        """The project's other strong functions of its name, statics and those with C++ linkage included."""
        mangled = (f"_Z{static}{len(default.c_name)}{default.c_name}" for static in ("", "L"))
        in_cxx = (each for start in mangled for each in self._image.containing(start, at_start=True))
        for each in (*default.namesakes, *in_cxx):
            if each.object.is_own and each != default and each.binding != Binding.WEAK:
                yield each

    def in_scopes(self, default: Symbol) -> Iterator[Symbol]:
        """The project's functions of its name in a namespace or a class, that nothing refers to."""
        name = default.c_name
        for each in self._image.containing(f"{len(name)}{name}Ev"):
            is_strong = each.binding != Binding.WEAK and each.name.endswith(f"::{name}")
            if is_strong and each.object.is_own and each.object.is_loaded and self.is_unused(each):
                yield each

    def weak_rivals(self, default: Symbol) -> Iterator[Symbol]:
        """The weak functions with a body of their own that lost to it, if it is only an alias."""
        for each in default.namesakes if len(default.atom.symbols) > 1 else ():
            is_rival = each != default and each.binding == Binding.WEAK and each.is_function
            if is_rival and each.object.is_own and each.object.is_loaded and len(each.atom.symbols) == 1:
                yield each

    def is_unused(self, function: Symbol) -> bool:
        is_there = function.loss in (None, Cause.UNREFERENCED, Cause.LTO_DROPPED)
        return is_there and function.is_function and not self._is_referred_to[function.atom.node]

    def unused_functions(self) -> Iterator[Symbol]:
        """The project's global functions that nothing names, but for C++ methods and those in namespaces."""
        definitions = self._record.definitions
        is_candidate = np.asarray(definitions.binding) == Binding.GLOBAL
        is_candidate &= ~self._is_referred_to[np.asarray(definitions.node)]
        is_candidate &= ~np.isin(np.asarray(definitions.file), list(self._record.system_files))
        for each in map(self._image.symbol, np.flatnonzero(is_candidate).tolist()):
            is_in_scope = each.c_name.startswith("_Z") and not each.c_name[2:3].isdigit()
            if not is_in_scope and self.is_unused(each):
                yield each

    @cached_property
    def _is_referred_to(self) -> Mask:
        """By node. A reference from code that was itself collected still shows that the name is known."""
        edges, roots = self._record.edges, self._record.roots
        found = np.zeros(len(self._record.nodes.section), bool)
        is_use = np.isin(np.asarray(edges.kind), (Edge.REFERENCE, Edge.SCRIPT, Edge.INLINED))
        is_use &= np.asarray(edges.source) != np.asarray(edges.target)
        found[np.asarray(edges.target)[is_use]] = True
        found[np.asarray(roots.node)[np.isin(np.asarray(roots.kind), NAMING_ROOTS)]] = True
        return found


@lru_cache(maxsize=1)
def weak_defaults_of(image: LinkedImage) -> WeakDefaults:
    """The rules take one image at a time, and share this."""
    return WeakDefaults(image)
