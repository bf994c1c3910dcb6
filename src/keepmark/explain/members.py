"""Why an archive's member was not loaded, and the narrowest way to load it."""

import os
from contextlib import suppress
from functools import lru_cache

from keepmark.errors import KeepmarkError
from keepmark.explain.build_systems import way_to_link_whole
from keepmark.explain.conventions import conventions_of
from keepmark.explain.fixes import discarding, way_to_keep, would_stay
from keepmark.explain.typos import missed_table, missing_extern_c
from keepmark.hosts import as_bytes
from keepmark.link.facts import NameTrait, base_name
from keepmark.model.fixes import Change, CompileOption, Diagnosis, Fix, LinkOption
from keepmark.objects.archive import indexed_symbols, members
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.query.inferred import has_category
from keepmark.query.symtab import SymbolRef, Symtab
from keepmark.record import codec
from keepmark.record.reader import Record

OWN_ARCHIVER = "make the archive with the compiler's own archiver, `gcc-ar` or `llvm-ar`"


def member_not_loaded(symtab: Symtab, sym: SymbolRef) -> Diagnosis:
    record, rival = symtab.record, symtab.rival(sym)
    reason = f"nothing made the linker load {record.files[sym.file].label}"
    if rival == NO_ROW and (unindexed := why_unindexed(symtab, sym.file)):
        return Diagnosis(f"{reason}, since {unindexed.reason}", unindexed.fix)
    if sym.row != NO_ROW and (slip := missing_extern_c(symtab, sym)):
        # Its present symbol will be gone, and a default meets every need for the new one.
        return Diagnosis(f"{reason}, and {slip.reason}", slip.fix.then(way_to_load_unnamed(symtab, sym.file)))
    handle, fix = _handle(record, sym), way_to_load(symtab, sym)
    if handle == NO_ROW and has_category(symtab, sym.file):
        reason += ": a category defines no name that other code asks for"
    if rival != NO_ROW:
        is_weak = record.definitions.binding[rival] == Binding.WEAK
        where = symtab.whereabouts(symtab.sym(rival))
        reason = f"the {'weak ' * is_weak}definition in {where} met every need for the name, so {reason}"
        if not is_weak:
            fix = Fix.of("remove the other definition").or_else(f"make it weak and {fix.changes[0].clause}")
    elif sym.row != NO_ROW:
        # `-u` makes a root of the name that it asks for, so that one is lost only to a script.
        is_root = sym.row == handle
        if missed := missed_table(symtab, sym):
            fix = fix.then(missed.fix)
        elif discarding(symtab, sym) if is_root else not would_stay(symtab, sym):
            fix = fix.then(way_to_keep(symtab, sym))
    return Diagnosis(reason, fix)


def why_unindexed(symtab: Symtab, file: int) -> Diagnosis | None:
    """An archiver that cannot read LTO's code leaves a member's symbols out of the archive's index.

    GNU ld and gold search only that index, while lld and mold read the members. Source: GCC's manual,
    `-flto`.
    """
    record, (archive, member, _) = symtab.record, symtab.record.files[file]
    rows = record.rows_by_file.get(file, ())
    row = next((each for each in rows if record.definitions.binding[each] == Binding.GLOBAL), None)
    if not member or row is None or record.linker.name not in ("bfd", "gold"):
        return None
    is_intermediate = symtab.has(record.section_of(row), Trait.PLACEHOLDER)
    index = _index_of(os.path.join(record.directory, archive), record.path) if is_intermediate else None
    if index is None or as_bytes(record.symbol(row)) in index:
        return None
    reason = f"the index of {os.path.basename(archive)} lacks the symbols of its members for LTO"
    return Diagnosis(reason, Fix.of(OWN_ARCHIVER))


@lru_cache(maxsize=1)
def _index_of(archive: str, record: str) -> frozenset[bytes] | None:
    """None if the archive is gone, or newer than the record of its link."""
    with suppress(OSError, KeepmarkError):
        if os.stat(archive).st_mtime_ns <= os.stat(record).st_mtime_ns:
            return frozenset(indexed_symbols(open_contents(archive)))
    return None


def way_to_load(symtab: Symtab, sym: SymbolRef) -> Fix:
    if (handle := _handle(symtab.record, sym)) == NO_ROW:
        return way_to_load_unnamed(symtab, sym.file)
    option = conventions_of(symtab).undefined_option(symtab.record.symbol(handle))
    return loading(symtab, sym.file, option)


def way_to_load_unnamed(symtab: Symtab, number: int) -> Fix:
    """For a member that no name would load."""
    file = symtab.record.files[number]
    if file.member is None:
        return loading(symtab, number, f"move {file.path} out from between `--start-lib` and `--end-lib`")
    itself = f"link {file.member} itself"
    if not can_load_whole(symtab, file.path):
        return loading(symtab, number, itself)
    other = "add `-ObjC` for every archive" if has_category(symtab, number) else itself
    return Fix.of(way_to_link_whole(symtab, file.path)).or_else(other)


def loading(symtab: Symtab, file: int, step: Change | str) -> Fix:
    """A step that loads a member, with all that the link then needs. What a person must supply is a hint."""
    conventions, files, steps = conventions_of(symtab), symtab.record.files, [step]
    if again := tuple(conventions.passed_archives({file})):
        advice = f"name `{' '.join(again)}` again after {os.path.basename(files[file].path)}"
        steps.append(LinkOption(again, None, advice))
    for _, symbol, rival, library in conventions.hindrances({file}):
        name = symtab.readable(symbol)
        if rival is not None:
            other = base_name(files[rival].label)
            steps.append(f"keep only one `{name}`, since {other} defines it too")
        elif library is None:
            steps.append(f"supply `{name}`, which the link may then need and no input defines")
    if files[file].member in _without_pic(symtab, files[file].path):
        units, label = symtab.units.get(file), base_name(files[file].label)
        steps.append(CompileOption(units[0].source, ("-fPIC",)) if units else f"compile {label} with `-fPIC`")
    return Fix.of(*steps)


@lru_cache(maxsize=8)
def _without_pic(symtab: Symtab, archive: str) -> set[str | None]:
    """The members that were left out of a shared library, and that the linker would refuse there."""
    record = symtab.record
    if record.format != "elf" or not record.options.get("shared"):
        return set()
    from keepmark.objects.elf.relocations import needs_fixed_address  # with numpy, which is slow to import

    left_out = {each.member for each in record.files if each.path == archive and not each.is_loaded}
    with suppress(OSError, KeepmarkError):
        found = members(open_contents(os.path.join(record.directory, archive)))
        native = (each for each in found if each.member in left_out and each.format is Format.ELF)
        return {each.member for each in native if needs_fixed_address(each)}
    return set()


def way_to_replace(symtab: Symtab, sym: SymbolRef) -> Fix:
    """To load a member whose definition one of the toolchain's libraries has too."""
    record, conventions, rival = symtab.record, conventions_of(symtab), symtab.rival(sym)
    file, definitions = record.files[sym.file], record.definitions
    itself = f"link {file.member or file.path} itself"
    own = {definitions.name[each] for each in record.rows_by_file[sym.file]}
    # The library's member would still be loaded for these, and then define the name a second time.
    lacking = [
        record.symbol(each)
        for each in (record.rows_by_file[record.file_of(rival)] if rival != NO_ROW else ())
        if definitions.winner[each] == each and definitions.name[each] not in own
        if definitions.binding[each] == Binding.GLOBAL
        if symtab.name_has(record.symbol(each), NameTrait.REFERENCED)
    ]
    if lacking:
        needed = symtab.readable(min(lacking, key=len))
        return Fix.of(
            f"{itself}, and define there what else the link takes from its rival, such as `{needed}`"
        )
    if conventions.names_runtime_before(file.path) or (rival != NO_ROW and record.file_of(rival) < sym.file):
        return loading(symtab, sym.file, itself)
    return loading(symtab, sym.file, conventions.undefined_option(record.symbol(sym.row)))


@lru_cache(maxsize=8)
def can_load_whole(symtab: Symtab, archive: str) -> bool:
    """False if a member that was left out needs what nothing defines, defines a name again, or is not PIC."""
    if _without_pic(symtab, archive):
        return False
    record, seen = symtab.record, set()
    left_out = record.part(codec.LEFT_OUT)
    hindered = (each.file for each in (left_out.hindrances if left_out else ()) if not each.library)
    if left_out and any(record.files[each].path == archive for each in (*left_out.unlinkable, *hindered)):
        return False
    definitions = record.definitions
    # These may get the same advice.
    rivals = {record.files[each.file].path for each in (left_out.initialisers if left_out else ())} - {
        archive
    }
    for number, file in enumerate(record.files):
        for row in record.rows_by_file.get(number, ()) if file.path == archive and not file.is_loaded else ():
            winner, is_grouped = (
                definitions.winner[row],
                record.sections.group[record.section_of(row)] != NO_ROW,
            )
            if definitions.binding[row] != Binding.GLOBAL or is_grouped:
                continue
            is_taken = winner != NO_ROW and definitions.binding[winner] == Binding.GLOBAL
            if any(
                record.files[record.file_of(each)].path in rivals
                for each in record.rows_named(definitions.name[row])
            ):
                return False
            if definitions.name[row] in seen or (is_taken and not record.is_library(record.file_of(winner))):
                return False
            seen.add(definitions.name[row])
    return True


def _handle(record: Record, sym: SymbolRef) -> int:
    """A definition by which `-u` would load the member."""
    return sym.row if sym.row != NO_ROW and _is_handle(record, sym.row) else _best_handle(record, sym.file)


def _is_handle(record: Record, row: int) -> bool:
    """Whether it is the only definition of its name, so that asking for the name loads its member."""
    definitions = record.definitions
    is_free = definitions.binding[row] != Binding.LOCAL and definitions.winner[row] == NO_ROW
    is_free &= not record.names.traits[definitions.name[row]] & NameTrait.IN_ANY_LIBRARY
    return is_free and len(record.rows_named(definitions.name[row])) == 1


@lru_cache(maxsize=1)  # a member's marks are described one after another
def _best_handle(record: Record, file: int) -> int:
    rows = (row for row in record.rows_by_file.get(file, ()) if _is_handle(record, row))
    bindings, sizes = record.definitions.binding, record.definitions.size
    # A name that starts with a dot is the compiler's own, and may change.
    return min(
        rows, key=lambda row: (record.symbol(row)[:1] == ".", bindings[row], sizes[row]), default=NO_ROW
    )
