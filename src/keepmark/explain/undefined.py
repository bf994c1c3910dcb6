"""For a symbol that a link left undefined: what the inputs show was meant to define it."""

import os
import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import NamedTuple

from keepmark import demangle
from keepmark.explain.conventions import conventions_of
from keepmark.explain.definitions import describe
from keepmark.explain.edits import Language, add_attribute, compile_with, language_of, make_external
from keepmark.explain.losses import diagnose
from keepmark.explain.members import OWN_ARCHIVER, loading, why_unindexed
from keepmark.explain.missing import way_to_link
from keepmark.explain.namesakes import declared_by, fit, header_with_body, is_local_variable, project_texts
from keepmark.explain.typos import ONE_OVERLOAD, renaming_section, with_c_linkage
from keepmark.graph.kinds import Edge
from keepmark.link.facts import LTO_OUTPUT, InputFile, NameTrait, base_name
from keepmark.model.answers import Definition
from keepmark.model.failures import Holder, Obstacle, Undefined
from keepmark.model.fates import Cause
from keepmark.model.findings import Place
from keepmark.model.fixes import CompileOption, Diagnosis, Fix, LinkOption
from keepmark.names import is_runtime_file
from keepmark.objects.traits import NO_ROW
from keepmark.query import lookup
from keepmark.query.declarations import Agreement
from keepmark.query.image import Image
from keepmark.query.sources import assembly_labels, specifiers
from keepmark.query.symtab import SymbolRef, Symtab, shown_path
from keepmark.record import codec

BOUND = re.compile(r"__(?:start|stop)_(\w+)")
LATE = "the call was created by LTO's code generator"
OBSTACLES = {
    Obstacle.LOCAL: (
        "does not export it: it is `static` or hidden, or a version script makes it local",
        "export it from {}: make it external and visible, and list it in any version script",
    ),
    Obstacle.OLD_VERSION: (
        "only in an old version, which no new link can use",
        "use what has replaced it in {}, or give it a default version with `@@`",
    ),
    Obstacle.SHARED: (
        "the linker did not take that definition",
        "compare the version that the reference asks for with that in {}, using `nm -D`",
    ),
    Obstacle.UNREAD: (
        "only as GCC's intermediate code, which this link does not read",
        "link with GCC, `-flto` and a linker other than lld, or compile {} with `-ffat-lto-objects`",
    ),
    Obstacle.PASSED: (
        "the linker had passed that archive before the need arose",
        "name {} after the files that use it",
    ),
    Obstacle.UNINDEXED: ("the archive's index lacks it", OWN_ARCHIVER),
}
WEAK_EVIDENCE = (Obstacle.LOCAL, Obstacle.NO_RTTI)
IN_THE_CALLER = Fix.of('declare it `extern "C"` in the C++ code')
OTHER_ABI = Diagnosis(
    "this definition and its caller were compiled for different ABIs of libstdc++",
    Fix.of("compile both with the same `-D_GLIBCXX_USE_CXX11_ABI`"),
)


class Culprit(NamedTuple):
    definition: Definition | None
    reason: str
    fix: Fix
    is_about_section: bool = False
    is_about_linkage: bool = False  # One side is C and the other C++.
    is_meant: bool = False  # The project shows that it wants this one, whatever a library has of that name.
    label: Place | None = None  # where a source defines the name, although no object shows that


def culprits(image: Image, undefined: Undefined) -> Iterator[Culprit]:
    if bound := BOUND.fullmatch(undefined.symbol):
        return (each._replace(is_about_section=True) for each in _entries(image, bound[1]))
    return _definitions(image, undefined)


def held_by_inputs(image: Image, undefined: Undefined) -> list[Culprit]:
    """All that is known where the linker gave up before it placed anything."""
    return [_held(image, undefined.symbol, each) for each in undefined.holders[:1]]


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
            near += _namesake(image, undefined, sym, found)
    private = [each for each in undefined.holders if each.obstacle is Obstacle.LOCAL]
    exact += (_held(image, symbol, each) for each in undefined.holders if each.obstacle not in WEAK_EVIDENCE)
    near = _one_choice(sorted(near, key=lambda each: not each.is_meant), name)
    near = near or [_unexported(image, undefined, each) for each in private[:1]]
    if sure := exact[:1] or _in_assembly(image, symbol):
        yield from sure
    elif undefined.libraries:  # Any other namesake is likelier a coincidence than the library is.
        library = os.path.basename(undefined.libraries[0].path)
        other = f"{way_to_link(undefined.libraries[0]).clause} if the one in {library} is meant"
        yield from (each._replace(fix=each.fix.or_else(other)) for each in near if each.is_meant)
    else:
        near = near or _without_rtti(image, undefined)
        # A link that succeeded may have left the name to its program on purpose.
        is_sought = not near and image.record.part(codec.FAILURE) is not None
        yield from _unemitted(image, symbol) or _in_other_scope(image, symbol) if is_sought else near


def _one_choice(near: list[Culprit], name: str) -> list[Culprit]:
    """C's symbol has no types, so nothing shows which of several C++ functions it stands for."""
    rivals = [each for each in near if each.is_about_linkage]
    if len({each.definition.symbol for each in rivals if each.definition}) < 2:
        return near
    reason = f"C++ defines several overloads of `{name}`, and none has C's linkage"
    return [rivals[0]._replace(reason=reason, fix=ONE_OVERLOAD)]


def _unexported(image: Image, undefined: Undefined, holder: Holder) -> Culprit:
    """A library's static may well have the name of a function of the C library, such as `round`."""
    is_standard = any(is_runtime_file(each.path) for each in undefined.libraries[:1])
    declared = declared_by(
        image.symtab, _user_files(image, undefined), image.symtab.readable(undefined.symbol)
    )
    return _held(image, undefined.symbol, holder)._replace(is_meant=bool(declared) or not is_standard)


def _without_rtti(image: Image, undefined: Undefined) -> list[Culprit]:
    """A class's typeinfo is emitted with its vtable. Source: the Itanium C++ ABI, 5.2.3 and 5.2.4."""
    symtab, symbol = image.symtab, undefined.symbol
    if not symtab.without_prefix(symbol).startswith("_ZTI"):
        return []
    reason = "{} has the class's vtable and not its typeinfo, as `-fno-rtti` leaves it"
    other = "compile the code that needs it with `-fno-rtti` too"
    for vtable in image.record.rows_of(symbol.replace("_ZTI", "_ZTV", 1)):
        sym = symtab.sym(vtable)
        found, fix = describe(image, sym, with_lines=False), Fix.of(compile_with(symtab, sym, "-frtti"))
        label = (found.file or found.object, found.line)
        return [Culprit(None, reason.format(found.object), fix.or_else(other), label=label)]
    names = (base_name(each.label) for each in undefined.holders if each.obstacle is Obstacle.NO_RTTI)
    return [
        Culprit(None, reason.format(each), Fix.of(f"build {each} with `-frtti`").or_else(other))
        for each in names
    ]


def _held(image: Image, symbol: str, holder: Holder) -> Culprit:
    name, obstacle = base_name(holder.label), holder.obstacle
    is_shared = obstacle in (Obstacle.SHARED, Obstacle.NOT_NEEDED)
    if obstacle is Obstacle.HIDDEN or (is_shared and image.symtab.name_has(symbol, NameTrait.HIDDEN)):
        reason = f"{name} defines it, but a shared library cannot supply a name that is declared hidden"
        return Culprit(None, reason, Fix.of("declare it with default visibility where it is used"))
    if obstacle is Obstacle.NOT_NEEDED:
        word = (
            conventions_of(image.symtab).word_for(re.sub(r"\.so[.\d]*$", ".so", holder.label)) or holder.label
        )
        reason = f"{name} defines it, but `--as-needed` dropped that library before the need arose"
        return Culprit(
            None, reason, Fix.of(LinkOption((word,), None, f"put `{word}` after the files that use it"))
        )
    but, advice = OBSTACLES[obstacle]
    return Culprit(None, f"{name} defines it, but {but}", Fix.of(advice.format(name)))


def _unemitted(image: Image, symbol: str) -> list[Culprit]:
    """In C, a function whose every declaration is plain `inline` gets no symbol. Source: C11, 6.7.4."""
    record, name = image.record, image.symtab.without_prefix(symbol)
    if image.symtab.readable(symbol) != name:
        return []
    for path in (each for each in project_texts(image.symtab) if each.endswith((".c", ".h"))):
        found = specifiers(path, name)
        if found and all(
            "inline" in each and {"static", "extern"}.isdisjoint(each) for each in found.values()
        ):
            reason = "it is `inline`, for which C emits no definition, and this call was not inlined"
            fix = Fix.of("make it `static inline`").or_else("declare it `extern inline` in one source file")
            return [Culprit(None, reason, fix, label=(shown_path(path, record.directory), max(found)))]
    return []


def _in_other_scope(image: Image, symbol: str) -> list[Culprit]:
    """A definition that differs only in its namespace, or in libstdc++'s ABI tag."""
    symtab = image.symtab

    def unqualified(each: str) -> str:
        signature = demangle.signature(symtab.without_prefix(each)) or symtab.without_prefix(each)
        return re.sub(r"^(?:(?:\w+|\(anonymous namespace\))::)+|\[abi:cxx11\]", "", signature)

    wanted = symtab.readable(symbol)
    last = re.sub(r"\[abi:\w+\]", "", wanted).rpartition("::")[2]
    for sym in lookup.find(symtab, f"*{last}*") if last.isidentifier() else ():
        if sym.row == NO_ROW or sym.file in image.record.system_files:
            continue
        other, name = image.record.symbol(sym.row), symtab.name(sym)
        scopes = [each.split("::")[:-1] for each in (wanted, name)]
        is_static = not symtab.is_external(sym) and "(anonymous namespace)" not in name
        if unqualified(other) != unqualified(symbol) or other == symbol or is_static:
            continue
        found = describe(image, sym, with_lines=False)
        if scopes[0] == scopes[1] and _differ_in_abi(symbol, other):
            return [Culprit(found, OTHER_ABI.reason, OTHER_ABI.fix)]
        # Two classes often have a method of one name, so one scope must lie within the other.
        if scopes[0] != scopes[1] and all(map(str.__eq__, *scopes)):
            fix = Fix.of("if that is the one meant, declare and define it in the same scope")
            fix = fix if symtab.is_external(sym) else Fix.of(make_external(symtab, sym))
            return [Culprit(found, f"this defines `{name}`, in another scope", fix)]
    return []


def _differ_in_abi(one: str, other: str) -> bool:
    """libstdc++'s newer `string` and `list` put `cxx11` in a symbol. Source: its manual, "Dual ABI"."""
    old, new = sorted((one, other), key=lambda each: "cxx11" in each)
    return (
        "cxx11" in new and "cxx11" not in old and ("B5cxx11" in new or bool(re.search("S[sb]|St4list", old)))
    )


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
        if (stale := Holder(found.object, Obstacle.UNINDEXED)) in undefined.holders:
            return _held(image, undefined.symbol, stale)._replace(definition=found)
        reason = f"{found.object} defines it, but the linker had passed that archive before the need arose"
        return Culprit(found, reason + f": {LATE}" * is_late, _way_back(image, undefined, sym))
    return Culprit(found, *diagnose(symtab, sym, Cause(found.cause)))


def _way_back(image: Image, undefined: Undefined, sym: SymbolRef) -> Fix:
    option = conventions_of(image.symtab).undefined_option(undefined.symbol)
    advice = f"{_way_to_reorder(image, undefined, sym)}, or {option.clause}"
    return loading(image.symtab, sym.file, option._replace(advice=advice))


def _way_to_reorder(image: Image, undefined: Undefined, sym: SymbolRef) -> str:
    """No order suits archives that need each other, and to move one that has met other needs leaves those."""
    path, conventions = image.record.files[sym.file].path, conventions_of(image.symtab)
    is_used = any(each.path == path and each.is_loaded for each in image.record.files)
    advice = (
        f"{f'name {base_name(path)} again' if is_used else 'put the archive'} after the files that use it"
    )
    users = (each for each in _users(image, undefined) if each.member and each.path != path)
    if not (others := sorted({base_name(each.path) for each in users})):
        return advice
    opening, closing = (conventions.linker_option(f"--{each}-group").words[0] for each in ("start", "end"))
    group = f"put {', '.join(others)} and {base_name(path)} between `{opening}` and `{closing}`"
    return group if is_used else f"{advice} (if they need each other, {group})"


def _users(image: Image, undefined: Undefined) -> list[InputFile]:
    return [image.record.files[each] for each in _user_rows(image, undefined)]


def _user_rows(image: Image, undefined: Undefined) -> list[int]:
    record, nodes = image.record, image.lines.users_of(undefined.symbol)
    return [record.sections.file[record.nodes.section[node]] for node in nodes]


def _user_files(image: Image, undefined: Undefined) -> set[int]:
    """The inputs that may refer to it. Any may stand behind LTO's output, or behind a wrapper's name."""
    files, rows = image.record.files, set(_user_rows(image, undefined))
    is_known = rows and all(files[each].path != LTO_OUTPUT for each in rows)
    return rows if is_known else {each for each in image.symtab.units if files[each].is_loaded}


def _is_late(image: Image, undefined: Undefined) -> bool:
    return undefined.is_late and {each.path for each in _users(image, undefined)} == {LTO_OUTPUT}


def _namesake(image: Image, undefined: Undefined, sym: SymbolRef, found: Definition) -> list[Culprit]:
    symtab, record, symbol = image.symtab, image.record, undefined.symbol
    if found.symbol == symbol and record.files[sym.file].is_rustcs:
        reason = "rustc's LTO made it private, although a crate that takes no part in LTO calls it"
        fix = Fix.of("remove `#![no_builtins]` from the calling crate").or_else("build without `lto`")
        return [Culprit(found, reason, fix)]
    users = _user_files(image, undefined) - {sym.file}
    how = fit(symtab, sym, symbol, users)
    if how is Agreement.OTHER_KIND or is_local_variable(symtab, sym):
        return []
    if not (culprit := _mismatch(symtab, symbol, sym, found, how)):
        return []
    # The C library calls on the project for such as `_write`, and no source need declare those.
    is_hook = sym.row != NO_ROW and users <= set(record.system_files)
    is_hook = is_hook and not image.nodes.referrers(record.definitions.node[sym.row], Edge.REFERENCE)
    is_declared = bool(declared_by(symtab, users, found.name))
    culprit = culprit._replace(is_meant=how is not Agreement.OTHER_TYPE and (is_declared or is_hook))
    if _is_passed(image, undefined, sym):
        reason = f"{culprit.reason}; and the linker had passed its archive before the need arose"
        return [culprit._replace(reason=reason, fix=culprit.fix.then(_way_back(image, undefined, sym)))]
    return [culprit]


def _is_passed(image: Image, undefined: Undefined, sym: SymbolRef) -> bool:
    """Whether it lies in an archive that a linker of one pass searches before any file needs the name."""
    record, file = image.record, image.record.files[sym.file]
    if (
        file.is_loaded
        or record.linker.name not in ("bfd", "gold")
        or conventions_of(image.symtab).is_grouped(file.path)
    ):
        return False
    users = _user_rows(image, undefined)
    return bool(users) and all(
        each > sym.file and record.files[each].path not in (file.path, LTO_OUTPUT) for each in users
    )


def _private(symtab: Symtab, symbol: str, sym: SymbolRef, found: Definition, how: Agreement) -> Culprit:
    reason, plain = "this definition is private to its file", symtab.symbol_prefix + found.name
    fix = Fix.of(make_external(symtab, sym), is_safe=False)
    if how is Agreement.OTHER_TYPE:
        fix = Fix.of("if that is the one meant, make it agree with the declaration", fix.clause)
        return Culprit(found, f"{reason}, and has another type than its user declares", fix)
    if header := header_with_body(symtab, sym):
        fix = Fix.of(f"include {header} where it is called, in place of the declaration")
        return Culprit(found, f"{header} defines it, for only the files that include that", fix)
    if symtab.is_function(sym) and sym.row != NO_ROW and language_of(symtab, sym) is not Language.RUST:
        is_cxx = demangle.signature(symtab.without_prefix(found.symbol or "")) is not None
        if is_cxx and symbol == plain:
            fix = fix.then(with_c_linkage(symtab, sym, how))
        elif not is_cxx and symbol != plain:
            fix = fix.then(IN_THE_CALLER)
    return Culprit(found, reason, fix)


def _mismatch(
    symtab: Symtab, symbol: str, sym: SymbolRef, found: Definition, how: Agreement
) -> Culprit | None:
    if not symtab.is_external(sym):
        return _private(symtab, symbol, sym, found, how)
    if (plain := symtab.symbol_prefix + found.name) in (symbol, found.symbol):
        fix = with_c_linkage(symtab, sym, how) if plain == symbol else IN_THE_CALLER
        reason = f"this definition has the symbol `{found.symbol}`, since one side is C and the other C++"
        reason += ", and it has another type than its user declares" * (how is Agreement.OTHER_TYPE)
        return Culprit(found, reason, fix, is_about_linkage=how is not Agreement.OTHER_TYPE)
    wanted, defined = (
        demangle.signature(symtab.without_prefix(each or "")) for each in (symbol, found.symbol)
    )
    if wanted == defined:  # a constructor's kinds differ only in their symbols
        return None
    if _differ_in_abi(symbol, found.symbol or ""):
        return Culprit(found, OTHER_ABI.reason, OTHER_ABI.fix)
    fix = Fix.of("make the declaration and the definition agree, or define that overload too")
    return Culprit(found, f"the call is to `{wanted}`, and this defines `{defined}`", fix)
