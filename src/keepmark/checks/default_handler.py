"""Functions that were meant to replace a weak default, such as an interrupt handler, and do not."""

import re
from collections.abc import Iterator
from functools import cache, cached_property

import numpy as np

from keepmark.explain.definitions import describe
from keepmark.explain.handler_names import VECTOR_NAME, Likeness, likeness
from keepmark.graph.kinds import Edge, Root
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import NO_ROW, Binding, SymbolKind, Trait
from keepmark.policy.model import Policy
from keepmark.query import lookup
from keepmark.query.catalogue import Subject
from keepmark.query.image import Image

CODE = Code(
    "default-handler",
    Severity.ERROR,
    "A vector's slot holds the weak default, and not the handler that was meant for it.",
    "A function that nothing refers to has the vector's name, or nearly, or `handlers` in keepmark.toml "
    "lists the vector. A name that may belong to another chip's vector is a note. Only `handlers` can find "
    "a handler whose name is quite different, and a handler installed at run time is not seen.",
)
CODES = (CODE,)
MISSES = (Cause.MEMBER_NOT_LOADED, Cause.UNREFERENCED, Cause.LTO_DROPPED)
VECTOR_SECTION = re.compile(r"(?i)vect|intvec|trap_?table")
GLOBAL_CXX_FUNCTION = re.compile(r"_ZL?\d")


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    handlers = _Handlers(image)
    missed = list(handlers.missed())
    yield from (finding for _, finding in missed)
    told = {row for row, finding in missed if finding.severity == Severity.ERROR}
    for pattern in policy.handlers:
        yield from (finding for row, finding in handlers.listed(pattern, policy) if row not in told)


class _Handlers:
    def __init__(self, image: Image) -> None:
        self._image, self._catalogue, self._record = image, image.catalogue, image.record
        self._has_table = cache(self._find_table)

    def missed(self) -> Iterator[tuple[int, Finding]]:
        """Each with the row of the default that it is about."""
        vectors = {self._plain(row): row for row in self._defaults if self._is_vector(row)}
        for default in self._defaults:
            for subject in self._namesakes(default):
                if self._plain(default) in vectors and self._can_only_be_handler(subject, vectors):
                    yield default, self._not_replacing(default, subject)
                elif not subject.marked and self._is_lost_rival(default, subject):
                    yield default, self._lost(subject)
        for subject in self._unused_functions() if vectors else ():
            name = self._catalogue.name(subject)
            how, vector = max((likeness(vector, name), vector) for vector in vectors)
            if how and name not in vectors and not self._is_a_vectors_name(subject):
                yield vectors[vector], self._misspelt(vectors[vector], subject, how)

    def listed(self, pattern: str, policy: Policy) -> Iterator[tuple[int, Finding]]:
        catalogue, place = self._catalogue, policy.place("handlers", pattern)
        rows = {each.row for each in lookup.matching(catalogue, pattern) if self._has_won(each.row)}
        rows.update(row for row in self._defaults if lookup.fits(pattern, self._plain(row)))
        if not rows and not self._is_assigned(pattern):
            near = lookup.near_matches(catalogue, pattern)
            fix = f"Did you mean `{near[0]}`?" if near else "Define it, or correct the name."
            message = f"`handlers` lists `{pattern}`, and nothing in {self._image.title} has that name"
            yield NO_ROW, CODE.finding(pattern, place, message, fix)
        for row in sorted(rows):
            name, subject = self._plain(row), catalogue.subject(row)
            if row in self._defaults and not self._replaces_a_default(row):
                fix = f"Give the handler the name `{name}`, with external linkage, and link its object."
                yield (
                    row,
                    CODE.finding(name, place, f"`handlers` lists `{name}`, and {self._holds(row)}", fix),
                )
            elif self._image.loss(subject) in MISSES:
                lost = describe(self._image, subject)
                message = f"`handlers` lists `{name}`, and it is lost: {lost.reason}"
                yield (
                    row,
                    CODE.finding(name, place, message, "Put it in the vector table, and keep the table."),
                )

    def _misspelt(self, default: int, subject: Subject, how: Likeness) -> Finding:
        name, vector = self._catalogue.name(subject), self._plain(default)
        message = f"nothing refers to `{name}`, while the vector is `{vector}` and {self._holds(default)}"
        fix = f"Rename it `{vector}`{'' if how is Likeness.SURE else ', if it is meant for that vector'}."
        finding = CODE.finding(name, self._place(subject), message, fix)
        return finding if how is Likeness.SURE else finding._replace(severity=Severity.NOTE)

    def _not_replacing(self, default: int, subject: Subject) -> Finding:
        name, file = self._plain(default), self._record.files[subject.file]
        if not file.is_loaded:
            reason, fix = f"nothing loads {file.label}", describe(self._image, subject).fix or ""
        elif not self._catalogue.is_external(subject):
            reason, fix = "it is `static`", "Remove `static`."
        else:
            reason, fix = f"its symbol is `{self._record.symbol(subject.row)}`", 'Declare it `extern "C"`.'
        message = f"`{name}` is not the vector's handler, because {reason}: {self._holds(default)}"
        return CODE.finding(name, self._place(subject), message, fix)

    def _lost(self, subject: Subject) -> Finding:
        found = describe(self._image, subject)
        message = f"`{found.name}` is lost: {found.reason}"
        return Finding(
            found.cause, Severity.NOTE, found.name, *self._place(subject), message, found.fix or ""
        )

    def _holds(self, default: int) -> str:
        catalogue, record, name = self._catalogue, self._record, self._plain(default)
        if name in self._provided:
            return f"the script makes that `{self._provided[name]}`"
        rows = record.rows_at(record.definitions.node[default])
        real = next((row for row in rows if record.definitions.binding[row] != Binding.WEAK), None)
        called = "" if real is None else f" `{catalogue.name_of(real)}`"
        return (
            f"its slot holds the weak default{called} of {catalogue.whereabouts(catalogue.subject(default))}"
        )

    def _place(self, subject: Subject) -> tuple[str, int | None]:
        file, line = self._catalogue.place(subject)
        return file or self._record.files[subject.file].label, line

    def _plain(self, row: int) -> str:
        return self._catalogue.without_prefix(self._record.symbol(row))

    def _has_won(self, row: int) -> bool:
        definitions = self._record.definitions
        return row != NO_ROW and definitions.winner[row] == row and definitions.binding[row] != Binding.LOCAL

    def _is_assigned(self, name: str) -> bool:
        return self._catalogue.winner_named(self._catalogue.symbol_prefix + name) != NO_ROW

    def _is_a_vectors_name(self, subject: Subject) -> bool:
        """It replaced a default, so its name is right, whatever became of its table."""
        rows = self._record.rows_named(self._record.definitions.name[subject.row])
        return any(self._record.definitions.binding[row] == Binding.WEAK for row in rows)

    def _replaces_a_default(self, row: int) -> bool:
        """A weak function of its own that came before the weak alias is a handler."""
        record = self._record
        sharing = [
            len(record.rows_at(record.definitions.node[each]))
            for each in record.rows_named(record.definitions.name[row])
            if record.files[record.file_of(each)].is_loaded
        ]
        return len(record.rows_at(record.definitions.node[row])) == 1 < max(sharing)

    def _namesakes(self, default: int) -> Iterator[Subject]:
        """The user's other functions of its name, those with C++ linkage included."""
        record, plain, prefix = self._record, self._plain(default), self._catalogue.symbol_prefix
        mangled = (f"\0{prefix}_Z{static}{len(plain)}{plain}" for static in ("", "L"))
        for number in (
            record.definitions.name[default],
            *(n for m in mangled for n in record.names_holding(m)),
        ):
            for row in record.rows_named(number):
                is_own = record.file_of(row) not in record.system_files
                if is_own and row != default and record.definitions.binding[row] != Binding.WEAK:
                    yield self._catalogue.subject(row)

    def _is_lost_rival(self, default: int, subject: Subject) -> bool:
        is_global = self._record.definitions.binding[subject.row] == Binding.GLOBAL
        is_called = self._image.loss(self._catalogue.subject(default)) is None
        return is_global and is_called and self._image.loss(subject) in MISSES

    def _can_only_be_handler(self, subject: Subject, vectors: dict[str, int]) -> bool:
        """A member that offers more is a driver, which may be unused on purpose."""
        record = self._record
        if record.files[subject.file].is_loaded:
            return self._catalogue.is_function(subject) and self._is_unused(subject)
        offered = (
            row
            for row in record.rows_by_file[subject.file]
            if record.definitions.binding[row] == Binding.GLOBAL
        )
        is_external = self._catalogue.is_external(subject)
        return is_external and all(self._plain(row) in vectors for row in offered if self._is_code(row))

    def _is_code(self, row: int) -> bool:
        return self._catalogue.is_function(self._catalogue.subject(row))

    def _is_unused(self, subject: Subject) -> bool:
        is_there = self._image.loss(subject) in (None, Cause.UNREFERENCED, Cause.LTO_DROPPED)
        return is_there and not self._is_referred_to[self._record.definitions.node[subject.row]]

    def _unused_functions(self) -> Iterator[Subject]:
        record, definitions = self._record, self._record.definitions
        is_candidate = np.asarray(definitions.binding) == Binding.GLOBAL
        is_candidate &= ~self._is_referred_to[np.asarray(definitions.node)]
        is_candidate &= ~np.isin(np.asarray(definitions.file), list(record.system_files))
        for row in np.flatnonzero(is_candidate).tolist():
            symbol = self._plain(row)
            if not symbol.startswith("_Z") or GLOBAL_CXX_FUNCTION.match(symbol):
                subject = self._catalogue.subject(row)
                if self._catalogue.is_function(subject) and self._is_unused(subject):
                    yield subject

    def _is_vector(self, default: int) -> bool:
        record, name, node = self._record, self._plain(default), self._record.definitions.node[default]
        if not (VECTOR_NAME.search(name) or name in self._provided or len(record.rows_at(node)) > 1):
            return False
        if not self._catalogue.has(record.section_of(default), Trait.PLACEHOLDER):
            return self._has_table(node)
        # The optimiser replaced the alias by the function that it stands for.
        rows = record.rows_by_file[record.file_of(default)]
        return any(self._has_table(record.definitions.node[row]) for row in rows if self._is_code(row))

    def _find_table(self, node: int) -> bool:
        """Whether a table that is kept for its own sake, of pointers or of jumps, refers to the node."""
        record, nodes = self._record, self._image.nodes
        for section in (record.nodes.section[each] for each in nodes.referrers(node, Edge.REFERENCE)):
            is_held = not {Root.SCRIPT_KEEP, Root.RETAIN, Root.VECTOR_TABLE}.isdisjoint(
                nodes.roots.get(section, ())
            )
            if is_held or VECTOR_SECTION.search(record.section_name(section)):
                return True
        return False

    @cached_property
    def _is_referred_to(self) -> "np.typing.NDArray[np.bool_]":
        """By node. A reference from code that was itself collected shows that the name is known."""
        edges = self._record.edges
        found = np.zeros(len(self._record.nodes.section), bool)
        is_use = np.isin(np.asarray(edges.kind), (Edge.REFERENCE, Edge.SCRIPT, Edge.INLINED))
        is_use &= np.asarray(edges.source) != np.asarray(edges.target)
        found[np.asarray(edges.target)[is_use]] = True
        named = (Root.ENTRY, Root.SCRIPT_REFERENCE, Root.COMMAND_LINE, Root.EXPORTED)
        found[np.asarray(self._record.roots.node)[np.isin(np.asarray(self._record.roots.kind), named)]] = True
        return found

    @cached_property
    def _provided(self) -> dict[str, str]:
        """The defaults of `PROVIDE(SysTick = DefaultHandler)` that no object replaced."""
        catalogue = self._catalogue
        return {
            each.name: each.value.name
            for each in (catalogue.script.assignments if catalogue.own_script else ())
            if each.is_provided and each.value.operation == "symbol" and each.value.name != "."
            if (row := catalogue.winner_named(each.name)) != NO_ROW
            and catalogue.has(self._record.section_of(row), Trait.SYNTHETIC)
        }

    @cached_property
    def _defaults(self) -> dict[int, None]:
        """The weak functions that won their name, inline functions aside, and the script's defaults."""
        record, definitions = self._record, self._record.definitions
        rows = np.flatnonzero(np.asarray(definitions.binding) == Binding.WEAK)
        sections = np.asarray(record.nodes.section)[np.asarray(definitions.node)[rows]]
        is_default = np.asarray(definitions.winner)[rows] == rows
        is_default &= np.asarray(record.sections.group)[sections] == NO_ROW
        is_default &= np.asarray(definitions.kind)[rows] != SymbolKind.DATA
        weak = (row for row in rows[is_default].tolist() if not self._plain(row).startswith(("_Z", "?")))
        return dict.fromkeys([*weak, *map(self._catalogue.winner_named, self._provided)])
