"""For a symbol that a link left undefined: what the inputs show was meant to define it."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from keepmark import demangle
from keepmark.explain.conventions import conventions_of
from keepmark.explain.definitions import describe
from keepmark.explain.edits import add_attribute, compile_with, make_external
from keepmark.explain.losses import diagnose
from keepmark.explain.members import why_unindexed
from keepmark.explain.typos import renaming_section, with_c_linkage
from keepmark.link.facts import LTO_OUTPUT
from keepmark.model.answers import Definition
from keepmark.model.failures import Undefined
from keepmark.model.fates import Cause
from keepmark.model.findings import Place
from keepmark.model.fixes import CompileOption, Fix
from keepmark.objects.traits import NO_ROW
from keepmark.query import lookup
from keepmark.query.image import Image
from keepmark.query.sources import assembly_labels
from keepmark.query.symtab import SymbolRef, shown_path

BOUND = re.compile(r"__(?:start|stop)_(\w+)")
LATE = "the call was created by LTO's code generator"


class Culprit(NamedTuple):
    definition: Definition | None
    reason: str
    fix: Fix
    is_about_section: bool = False
    is_about_linkage: bool = False  # One side is C and the other C++.
    label: Place | None = None  # where inline assembly defines the name


def culprits(image: Image, undefined: Undefined) -> Iterator[Culprit]:
    if bound := BOUND.fullmatch(undefined.symbol):
        return (each._replace(is_about_section=True) for each in _entries(image, bound[1]))
    return _definitions(image, undefined)


def _entries(image: Image, section: str) -> Iterator[Culprit]:
    """A linker defines the bounds of a section only if some of it is left."""
    by_section: dict[str, list[SymbolRef]] = {}
    for sym in image.marks:
        if sym.marked and sym.marked.section:
            by_section.setdefault(sym.marked.section, []).append(sym)
    for sym in by_section.get(section, ()):
        entry = describe(image, sym)
        if cause := image.loss(sym):
            reason = f"section `{section}` is empty, since `{entry.name}` is lost: {entry.reason}"
            yield Culprit(entry, reason, diagnose(image.symtab, sym, cause).fix)
        else:
            reason = f"`{entry.name}` is in section `{section}`, but no output section has that name"
            yield Culprit(entry, reason, Fix.of(f"give the linker script an output section `{section}`"))
    if section in by_section:
        return
    near = get_close_matches(section, by_section, n=1, cutoff=0.8)
    for sym in (each for name in near for each in by_section[name]):
        entry = describe(image, sym)
        reason = f"no section is named `{section}`, and `{entry.name}` is in `{near[0]}`"
        yield Culprit(entry, reason, renaming_section(image.symtab, sym, section))
    if not near:
        fix = Fix.of("link an entry of the table").or_else("declare its bounds `weak`")
        yield Culprit(None, f"no input has a section named `{section}`", fix)


def _definitions(image: Image, undefined: Undefined) -> Iterator[Culprit]:
    symtab, symbol = image.symtab, undefined.symbol
    name = symtab.readable(symbol)
    exact, near = [], []
    # The project's own definition is the one that was meant, even if a library has another.
    for sym in sorted(lookup.find(symtab, name), key=lambda each: image.record.is_library(each.file)):
        found = describe(image, sym, with_lines=False)
        if found.name != name:
            continue
        if symtab.is_external(sym) and (found.symbol == symbol or sym.row == NO_ROW):
            exact += [_lost(image, undefined, sym, found)] if found.fix else []
        elif sym.file not in image.record.system_files:
            near += _namesake(image, symbol, sym, found)
    # A static of the same name is likelier a coincidence than a library that defines the symbol.
    yield from exact[:1] or _in_assembly(image, symbol) or ([] if undefined.libraries else near)


def _in_assembly(image: Image, symbol: str) -> list[Culprit]:
    """LTO does not read a function's assembly, so it may drop a label or part it from its users."""
    record = image.record
    for _, unit, _ in record.compiled if any(each.path == LTO_OUTPUT for each in record.files) else ():
        source = shown_path(unit.source, unit.directory)
        if line := assembly_labels(source).get(symbol):
            reason = "inline assembly defines it, where LTO cannot see that"
            return [
                Culprit(None, reason, Fix.of(CompileOption(unit.source, ("-fno-lto",))), label=(source, line))
            ]
    return []


def _lost(image: Image, undefined: Undefined, sym: SymbolRef, found: Definition) -> Culprit:
    symtab, is_late = image.symtab, _is_late(image, undefined)
    is_loaded = image.record.files[sym.file].is_loaded
    if not is_loaded and (unindexed := why_unindexed(symtab, sym.file)):
        return Culprit(found, f"{found.object} defines it, but {unindexed.reason}", unindexed.fix)
    is_intermediate = sym.row != NO_ROW and not symtab.has_section(sym)
    without_lto, used = (
        compile_with(symtab, sym, "-fno-lto"),
        add_attribute(symtab, sym, "used"),
    )
    if is_intermediate and is_late:
        when = "had removed this definition" if is_loaded else "could take no more intermediate code"
        reason = f"{LATE}, when LTO {when}, and {found.object} defines it only as intermediate code"
        return Culprit(found, reason, Fix.of(without_lto).or_else(*[used] * is_loaded))
    if found.cause == Cause.LTO_DROPPED:
        reason = "LTO removed this definition before the linker loaded the library that needs it"
        return Culprit(found, reason, Fix.of(used).or_else(without_lto))
    if found.cause == Cause.MEMBER_NOT_LOADED and sym.row != NO_ROW:
        reason = f"{found.object} defines it, but the linker had passed that archive before the need arose"
        option = conventions_of(symtab).undefined_option(undefined.symbol)
        advice = f"put the archive after the files that use it, or {option.clause}"
        return Culprit(found, reason + f": {LATE}" * is_late, Fix.of(option._replace(advice=advice)))
    return Culprit(found, *diagnose(symtab, sym, Cause(found.cause)))


def _is_late(image: Image, undefined: Undefined) -> bool:
    record, users = image.record, image.lines.users_of(undefined.symbol)
    homes = {record.files[record.sections.file[record.nodes.section[node]]].path for node in users}
    return undefined.is_late and homes == {LTO_OUTPUT}


def _namesake(image: Image, symbol: str, sym: SymbolRef, found: Definition) -> list[Culprit]:
    symtab = image.symtab
    if found.symbol == symbol and image.record.files[sym.file].is_rustcs:
        reason = "rustc's LTO made it private, although a crate that takes no part in LTO calls it"
        fix = Fix.of("remove `#![no_builtins]` from the calling crate").or_else("build without `lto`")
        return [Culprit(found, reason, fix)]
    if not symtab.is_external(sym):
        fix = Fix.of(make_external(symtab, sym), is_safe=False)
        return [Culprit(found, "this definition is private to its file", fix)]
    if symtab.symbol_prefix + found.name in (symbol, found.symbol):
        reason = f"this definition has the symbol `{found.symbol}`, since one side is C and the other C++"
        if symtab.symbol_prefix + found.name == symbol:
            return [Culprit(found, reason, with_c_linkage(symtab, sym), is_about_linkage=True)]
        return [
            Culprit(found, reason, Fix.of('declare it `extern "C"` in the C++ code'), is_about_linkage=True)
        ]
    wanted, defined = (
        demangle.signature(symtab.without_prefix(each or "")) for each in (symbol, found.symbol)
    )
    if wanted == defined:  # a constructor's kinds differ only in their symbols
        return []
    reason = f"the call is to `{wanted}`, and this defines `{defined}`"
    return [
        Culprit(
            found,
            reason,
            Fix.of("make the declaration and the definition agree, or define that overload too"),
        )
    ]
