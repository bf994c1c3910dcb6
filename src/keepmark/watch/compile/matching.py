"""Matching the marked definitions of a source against what its compile emitted."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

from keepmark.demangle import FRAGMENT, readable, signature, without_suffix
from keepmark.model.stack import STACK_REQUESTS
from keepmark.model.units import Marked
from keepmark.objects.contents import Format
from keepmark.objects.inspect import DefinedSymbol
from keepmark.requests import COMPILER_USED, is_request
from keepmark.source.marks import Definition
from keepmark.watch.compile import inlining, origins
from keepmark.watch.compile.job import Job
from keepmark.watch.compile.placings import knows
from keepmark.watch.compile.toolchain import Toolchain, honours_retain

EMULATED_TLS = "__emutls_v."
IDENTIFIER = re.compile(r"[\w$]+")
FORCED_INLINING = ("always_inline", "__always_inline__", "flatten", "__flatten__", "__forceinline")
# From -funique-internal-linkage-names, and from splitting a module for CFI.
UNIQUE_SUFFIX = re.compile(r"\.__uniq\.\d+|\.[0-9a-f]{32}$")
C_STATIC_LOCAL = re.compile(r"(?:([\w$]+)\.(?=\D))?([\w$]+)(?:\.\d+)?")  # `function.name.N` or `name.N`


class Matching:
    def __init__(
        self, job: Job, toolchain: Toolchain, definitions: Sequence[Definition], symbols: list[DefinedSymbol]
    ) -> None:
        self._job, self._toolchain, self._definitions = job, toolchain, definitions
        self._emitted = {symbol.name: symbol for symbol in symbols}
        self._as_written = {
            key: name for name in self._emitted for key in (UNIQUE_SUFFIX.sub("", name), name)
        }
        self._by_original = self._grouped(list(self._emitted))

    def marked(self) -> Iterator[tuple[Definition, Marked]]:
        """Each definition, or each instantiation of it, with what became of it."""
        names = [self._sure_symbols(definition) for definition in self._definitions]
        in_doubt = [number for number, symbols in enumerate(names) if symbols is None]
        if in_doubt:
            doubtful = [self._definitions[number] for number in in_doubt]
            traced = origins.symbols_of(doubtful, self._job, self._toolchain, self._emitted)
            for number, symbols in zip(in_doubt, traced, strict=True):
                names[number] = self._traced_symbols(self._definitions[number], symbols)
        for definition, spelled in zip(self._definitions, names, strict=True):
            found = self._instances(definition, spelled or [])
            yield from ((definition, marked) for marked in found if marked.marks)

    @cached_property
    def honours_retain(self) -> bool:
        is_shown = any(symbol.is_retained for symbol in self._emitted.values())
        return (is_shown and self._is_native_elf) or honours_retain(self._job)

    @property
    def _is_native_elf(self) -> bool:
        return self._toolchain.format is Format.ELF and not self._toolchain.compiler.lto

    def _plain(self, symbol: str) -> str:
        """The symbol without what the object format adds."""
        return symbol.removeprefix(self._toolchain.label_prefix).removeprefix(EMULATED_TLS)

    def _grouped(self, symbols: list[str]) -> dict[str, list[str]]:
        """Symbols under the one that they are clones of."""
        groups: dict[str, list[str]] = {}
        for symbol in symbols:
            groups.setdefault(without_suffix(symbol.replace(EMULATED_TLS, "")), []).append(symbol)
        return groups

    def _sure_symbols(self, definition: Definition) -> list[str] | None:
        """The definition's symbols, where names alone settle it."""
        entity = definition.entity
        if entity.is_static_local and not self._toolchain.dialect.is_cxx:
            return self._c_static_local(definition)
        if entity.twins and entity.symbol:
            return self._cxx_twin(entity.symbol, entity.spelling, entity.twins_before)
        if entity.symbol is None:
            return None if definition.is_function or self._may_be_emitted(definition) else []
        if entity.symbol in self._by_original:
            return self._with_variants(definition, entity.symbol)
        if not self._toolchain.dialect.is_cxx:
            return [entity.symbol]
        is_inlined = definition.is_function and self._may_be_inlined(definition)
        if is_inlined and entity.symbol in self._callers:
            return self._with_variants(definition, entity.symbol)
        # Compilers disagree on some manglings, and on statics in `extern "C"`.
        return None if is_inlined or self._may_be_emitted(definition) else [entity.symbol]

    def _c_static_local(self, definition: Definition) -> list[str] | None:
        entity = definition.entity
        function = None if self._toolchain.is_gcc else entity.name.rpartition("::")[0]
        if function and not IDENTIFIER.fullmatch(function):  # in a method or a block
            return None
        rivals = self._static_locals.get((function, entity.spelling), [])
        is_its_own = not entity.twins if function else "used" in definition.marks
        if not rivals or (len(rivals) == 1 and is_its_own):
            return rivals
        return self._static_locals_in_order.get(entity.definition or 0)

    @cached_property
    def _static_locals_in_order(self) -> dict[int, list[str]]:
        return origins.static_locals_in_order(self._definitions, self._job, self._toolchain)

    def _cxx_twin(self, symbol: str, spelling: str, twins_before: int) -> list[str] | None:
        """GCC numbers a function's static locals of one name in source order; clang, as it meets them."""
        first = symbol[: symbol.rindex(spelling) + len(spelling)]
        number = twins_before - 1
        own = first + ("" if number < 0 else f"_{number}" if number < 10 else f"__{number}_")
        return [own] if self._toolchain.is_gcc and own in self._emitted else None

    @cached_property
    def _static_locals(self) -> dict[tuple[str | None, str], list[str]]:
        found: dict[tuple[str | None, str], list[str]] = {}
        for name, symbol in self._emitted.items():
            parts = C_STATIC_LOCAL.fullmatch(UNIQUE_SUFFIX.sub("", self._plain(name)))
            if parts and "." in parts[0] and not symbol.is_function:
                found.setdefault((parts[1], parts[2]), []).append(name)
        return found

    @cached_property
    def _all_names(self) -> str:
        return "\n".join(self._emitted)

    def _may_be_emitted(self, definition: Definition) -> bool:
        word = IDENTIFIER.search(definition.entity.spelling)
        return not word or word[0] == "operator" or word[0] in self._all_names

    def _with_variants(self, definition: Definition, symbol: str) -> list[str]:
        """A constructor or destructor is up to three functions, which demangle alike."""
        if not definition.entity.is_structor:
            return [symbol]
        return [symbol, *self._structors.get(signature(self._plain(symbol)), [])]

    @cached_property
    def _structors(self) -> dict[str | None, list[str]]:
        found: dict[str | None, list[str]] = {}
        for symbol in filter(re.compile(r"[CD][012]").search, self._by_original):
            found.setdefault(signature(self._plain(symbol)), []).append(symbol)
        found.pop(None, None)
        return found

    def _traced_symbols(self, definition: Definition, symbols: list[str]) -> list[str]:
        entity = definition.entity
        if not symbols:
            return [entity.symbol] if entity.symbol and not entity.twins else []
        if not definition.is_function:
            return [symbol for symbol in symbols if not self._plain(symbol).startswith("_ZG")]  # guards
        originals = dict.fromkeys(without_suffix(s) for s in symbols if not self._plain(s).startswith("_ZT"))
        return [variant for symbol in originals for variant in self._with_variants(definition, symbol)]

    def _instances(self, definition: Definition, symbols: list[str]) -> Iterator[Marked]:
        entity = definition.entity
        groups: dict[str | None, list[str]] = {}
        for symbol in dict.fromkeys(symbols):
            groups.setdefault(signature(self._plain(symbol)) if entity.is_template else None, []).append(
                symbol
            )
        found = [self._instance(definition, group) for group in groups.values()]
        # What a header has for other files is no loss: a template that this one never instantiates, or a
        # `used` static of a function that it never calls.
        is_in_header = definition.file != self._job.text.main_file
        is_optional = is_in_header and entity.is_static_local and "used" in definition.marks
        # Only the object can show that a mere declaration, such as an alias, defines something.
        is_expected = entity.definition is not None and not is_optional
        yield from (marked for marked in found if marked.symbol or is_expected)
        if not found and is_expected and not (is_in_header and entity.is_template):
            yield self._instance(definition, [])

    def _instance(self, definition: Definition, symbols: list[str]) -> Marked:
        entity = definition.entity
        if entity.is_static_local and not self._toolchain.dialect.is_cxx:  # `name.1` is no clone of `name`
            names = [self._as_written[name] for name in symbols if name in self._as_written]
        else:
            names = [name for symbol in symbols for name in self._by_original.get(symbol, [])]
        emitted = sorted((self._emitted[name] for name in names), key=_likeness)
        definition = self._placed(definition, emitted[0] if emitted else None)
        is_safe = bool(emitted) and emitted[0].is_retained
        callers: tuple[str, ...] = ()
        has_stack_mark = any(each.startswith(STACK_REQUESTS) for each in definition.texts("annotate"))
        if definition.is_function and (has_stack_mark or not is_safe) and self._may_be_inlined(definition):
            inlined = [name for symbol in symbols for name in self._inlined_by_original.get(symbol, [])]
            callers = inlining.emitted_callers([*inlined, *names], self._callers, self._as_written)
        sections = definition.texts("section")
        mention_matters = "section" in definition.marks or any(map(is_request, definition.texts("annotate")))
        return Marked(
            name=self._name(definition, symbols),
            symbol=emitted[0].name if emitted else None,
            file=definition.file,
            line=definition.line,
            is_function=definition.is_function,
            is_external=emitted[0].is_external if emitted else entity.is_external,
            marks=definition.marks,
            section=sections[0] if sections else None,
            annotations=definition.texts("annotate"),
            ignored=tuple(self._ignored(definition, emitted[0])) if emitted else (),
            loss=None if emitted else _loss(definition, callers),
            callers=callers,
            is_folded=bool(emitted) and self._is_folded(definition, emitted[0]),
            is_mentioned=not mention_matters or self._is_mentioned(definition),
            lowered=COMPILER_USED in definition.texts("annotate") and "retain" not in definition.marks,
            variants=tuple(symbol.name for symbol in emitted[1:]),
            elements=entity.elements if sections else None,
        )

    def _placed(self, definition: Definition, symbol: DefinedSymbol | None) -> Definition:
        """The definition with only that pragma which places it. The object says which, where it can."""
        written = [site for site in definition.sites if not site.placing]
        placings = [(site, site.placing) for site in definition.sites if site.placing]
        if any(site.mark == "section" for site in written):
            chosen = []
        elif symbol and (symbol.section or not self._toolchain.compiler.lto):
            chosen = [site for site, placing in placings if self._is_in(symbol, placing.section)]
        else:
            known = ((site, placing) for site, placing in placings if knows(self._toolchain, placing.form))
            chosen = [site for site, placing in known if placing.kind == definition.entity.storage]
        return definition._replace(sites=(*written, *chosen[-1:])) if placings else definition

    def _name(self, definition: Definition, symbols: list[str]) -> str:
        plain = self._plain(symbols[0]) if symbols else ""
        if plain.startswith(("_Z", "?")) and signature(plain):
            return readable(plain)
        is_c = bool(symbols) and not definition.entity.is_static_local and plain == definition.entity.spelling
        return plain if is_c else definition.entity.name

    def _ignored(self, definition: Definition, symbol: DefinedSymbol) -> Iterator[str]:
        if "retain" in definition.marks and not symbol.is_retained:
            is_hidden = self._toolchain.is_gcc and self._toolchain.compiler.lto
            if not (is_hidden and self.honours_retain):
                yield "retain"
        sections = definition.texts("section")
        is_by_pragma = any(site.placing for site in definition.sites)
        if sections and not is_by_pragma and not any(self._is_in(symbol, section) for section in sections):
            yield "section"
        if "annotate" in definition.marks and self._toolchain.is_gcc:
            yield "annotate"

    def _is_in(self, symbol: DefinedSymbol, section: str) -> bool:
        # After a comma come flags; on Mach-O the segment stands before the first.
        part = int(self._toolchain.format is Format.MACHO)
        asked, actual = (name.split(",")[: part + 1][-1].strip() for name in (section, symbol.section))
        return actual == asked or actual.startswith(asked + "$") or symbol.section == section

    def _may_be_inlined(self, definition: Definition) -> bool:
        """False only where that is sure, since finding out costs a compile."""
        if not self._toolchain.inlines and not self._has_forced_inlining:
            return False
        return self._is_mentioned(definition)

    def _is_mentioned(self, definition: Definition) -> bool:
        entity = definition.entity
        is_called_by_name = IDENTIFIER.fullmatch(entity.spelling) and not entity.is_structor
        return not is_called_by_name or self._mentions[entity.spelling] > len(entity.declarations)

    @cached_property
    def _has_forced_inlining(self) -> bool:
        return any(self._job.text.count_words(FORCED_INLINING).values())

    @cached_property
    def _mentions(self) -> Counter[str]:
        return self._job.text.count_words(filter(None, (each.entity.spelling for each in self._definitions)))

    def _is_folded(self, definition: Definition, symbol: DefinedSymbol) -> bool:
        """clang leaves an external constructor's code behind when it has run it."""
        if "constructor" not in definition.marks or self._toolchain.is_gcc or not self._toolchain.inlines:
            return False
        may_remain = symbol.is_external or self._is_mentioned(definition)
        return may_remain and without_suffix(symbol.name) not in map(
            without_suffix, self._optimised.constructors or ()
        )

    @cached_property
    def _optimised(self) -> inlining.Optimised:
        return inlining.optimise(self._job, self._toolchain)

    @property
    def _callers(self) -> inlining.Callers:
        return self._optimised.callers

    @cached_property
    def _inlined_by_original(self) -> dict[str, list[str]]:
        return self._grouped(list(self._callers))


def _likeness(symbol: DefinedSymbol) -> tuple[bool, bool, bool, bool, str]:
    """Sorts first the symbol that best stands for its definition."""
    is_clone = without_suffix(symbol.name) != symbol.name
    is_deleting = "D0E" in symbol.name
    return bool(FRAGMENT.search(symbol.name)), not symbol.is_retained, is_clone, is_deleting, symbol.name


def _loss(definition: Definition, callers: tuple[str, ...]) -> str:
    runs_itself = not {"constructor", "destructor"}.isdisjoint(definition.marks)
    if runs_itself and not definition.entity.is_template:  # it must be emitted, unless nothing is left to run
        return "folded"
    return "inlined" if callers else "not-emitted"
