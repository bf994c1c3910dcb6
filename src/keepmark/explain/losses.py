"""For each way of being lost: the reason in plain words, and the fix."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from keepmark.explain.codes import UNNEEDED, Cause
from keepmark.explain.holding import (
    is_flagless_common,
    is_held,
    keep_statement,
    undefined_option,
    ways_to_hold,
    whole_archive_fix,
)
from keepmark.explain.inferred import has_category
from keepmark.explain.subjects import Catalogue, Subject
from keepmark.link.facts import NameTrait
from keepmark.link.script.sources import DEFAULT_PATH
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.record.reader import Record
from keepmark.requests import owner_in
from keepmark.source.model import Marked

INIT_SECTIONS = {"constructor": ".init_array", "destructor": ".fini_array"}


class Account(NamedTuple):
    reason: str
    fix: str  # a clause, so that fixes can be joined

    def as_sentences(self) -> "Account":
        return Account(self.reason, f"{self.fix[0].upper()}{self.fix[1:]}.")


def account(catalogue: Catalogue, subject: Subject, cause: Cause) -> Account:
    if subject.marked and subject.marked.lowered and cause in UNNEEDED:
        return _as_requested(subject.marked).as_sentences()
    return ACCOUNTS[cause](catalogue, subject).as_sentences()


def _as_requested(marked: Marked) -> Account:
    owners = " or ".join(f"`{owner}`" for owner in map(owner_in, marked.annotations) if owner)
    reason = (
        f"it is kept only with {owners}, which is not in the image" if owners else "nothing live refers to it"
    )
    return Account(reason, "nothing to do: its annotation asks for this")


def compiler_account(marked: Marked, cause: Cause) -> Account:
    """For a loss that needs no link to explain."""
    if cause is Cause.FOLDED:
        return Account(
            "the compiler ran it and stored its results as data", "nothing to do: its effect is in the image"
        )
    if cause is Cause.INLINED:
        return _inlined_from(marked.section)
    if cause is Cause.NOT_EMITTED:
        if "used" in marked.marks:
            return Account(
                "the compiler emitted no definition, in spite of `used`",
                "give it an ordinary definition: instantiate a template, and declare a C `inline` "
                "function `extern`",
            )
        beside = " beside `retain`" if "retain" in marked.marks else ""
        return Account("the compiler saw no need for it, and emitted no definition", f"add `used`{beside}")
    return Account(
        "its object has no such symbol, and keepmark found no evidence of why",
        "add `used`, and look for it with `nm`",
    )


def _not_emitted(catalogue: Catalogue, subject: Subject) -> Account:
    assert subject.marked
    reason, fix = compiler_account(subject.marked, Cause.NOT_EMITTED)
    return Account(reason, fix if "used" in subject.marks else _used_and_held(catalogue, subject, fix))


def _used_and_held(catalogue: Catalogue, subject: Subject, add_used: str) -> str:
    """`used` gets it past the compiler; the linker may need something more."""
    marked = subject.marked and subject.marked._replace(marks=(*subject.marks, "used"))
    emitted = subject._replace(marked=marked)
    if not marked or is_held(catalogue, emitted):
        return add_used
    hold = ways_to_hold(catalogue, emitted)
    return "add `used, retain`" if hold == "add `retain`" else f"{add_used}, and {hold}"


def _inlined(_: Catalogue, subject: Subject) -> Account:
    return _inlined_from(subject.marked and subject.marked.section)


def _inlined_from(section: str | None) -> Account:
    outside = f", outside section `{section}`" if section else ""
    return Account(f"its code lives on inside its callers{outside}", "add `noinline`")


def _folded(_: Catalogue, subject: Subject) -> Account:
    assert subject.marked
    return compiler_account(subject.marked, Cause.FOLDED)


def _attribute_ignored(catalogue: Catalogue, subject: Subject) -> Account:
    assert subject.marked
    compiler = subject.compiler
    who = f"{compiler.family} {compiler.version} for {compiler.target}" if compiler else "the compiler"
    if "section" in subject.marked.ignored:
        return Account(
            f"{who} ignored `section`, so it is not in `{subject.marked.section}`, and nothing refers to it",
            "define it outside the template, or as an explicit specialisation, where `section` works",
        )
    return Account(f"{who} ignored `retain`, and nothing refers to it", ways_to_hold(catalogue, subject))


def _member_not_loaded(catalogue: Catalogue, subject: Subject) -> Account:
    record = catalogue.record
    file = record.files[subject.file]
    reason = f"nothing made the linker load {file.label}"
    winner = record.definitions.winner[subject.row] if subject.row != NO_ROW else NO_ROW
    rival = NO_ROW if winner == subject.row else winner
    if rival != NO_ROW:
        weak = "weak " if record.definitions.binding[rival] == Binding.WEAK else ""
        where = catalogue.whereabouts(catalogue.subject(rival))
        reason = f"the {weak}definition in {where} met every need for the name, so {reason}"
    handle = _handle(record, subject)
    if handle == NO_ROW and record.format == "macho" and has_category(catalogue, subject.file):
        reason += ": a category defines no name that other code asks for"
        fix = f"{whole_archive_fix(record, file.path)}, or add `-ObjC` for every archive"
    elif handle == NO_ROW:
        fix = f"link {file.member} itself, or {whole_archive_fix(record, file.path)}"
    else:
        fix = f"link with {undefined_option(record, record.symbol(handle))}"
    if rival != NO_ROW and record.definitions.binding[rival] != Binding.WEAK:
        fix = f"remove the other definition, or make it weak and {fix}"
    elif subject.row not in (handle, NO_ROW) and rival == NO_ROW and not is_held(catalogue, subject):
        fix += f"; then {ways_to_hold(catalogue, subject)}"
    return Account(reason, fix)


def _handle(record: Record, subject: Subject) -> int:
    """A definition by which `-u` would load the member."""
    return (
        subject.row
        if subject.row != NO_ROW and _is_handle(record, subject.row)
        else _best_handle(record, subject.file)
    )


def _is_handle(record: Record, row: int) -> bool:
    """Whether it is the only definition of its name, so that asking for the name loads its member."""
    definitions = record.definitions
    is_free = definitions.binding[row] != Binding.LOCAL and definitions.winner[row] == NO_ROW
    return is_free and len(record.rows_named(definitions.name[row])) == 1


@lru_cache(maxsize=1)  # a member's marks are described one after another
def _best_handle(record: Record, file: int) -> int:
    rows = (row for row in record.rows_by_file.get(file, ()) if _is_handle(record, row))
    return min(
        rows, key=lambda row: (record.definitions.binding[row], record.definitions.size[row]), default=NO_ROW
    )


def _overridden(catalogue: Catalogue, subject: Subject) -> Account:
    if subject.row == NO_ROW:
        return Account(
            "another definition won when `ld -r` merged its object",
            "make this one the only strong definition",
        )
    record, bindings = catalogue.record, catalogue.record.definitions.binding
    winner = record.definitions.winner[subject.row]
    own_file = record.files[subject.file].label
    if winner == NO_ROW and not record.sections.is_duplicate[record.section_of(subject.row)]:
        return Account("an absolute symbol of the same name wins", "remove that symbol, or rename this one")
    if winner in (subject.row, NO_ROW):
        return Account(
            "the linker took an earlier file's copy of its section group", f"link {own_file} first"
        )
    if catalogue.has(record.section_of(winner), Trait.SYNTHETIC):
        places = [each.place for each in catalogue.script.assignments if each.name == record.symbol(winner)]
        where = f"{places[-1].path}:{places[-1].line}" if places else "the linker"
        return Account(
            f"the assignment at {where} replaces it", "remove that assignment, or write it with PROVIDE"
        )
    rival = catalogue.subject(winner)
    rival_file, where = record.files[rival.file].label, catalogue.whereabouts(rival)
    if record.sections.is_duplicate[record.section_of(subject.row)]:
        return Account(
            f"the linker took the copy in {rival_file}",
            f"give every copy the same marks, or link {own_file} before {rival_file}",
        )
    if bindings[winner] == Binding.WEAK:
        return Account(
            f"it is weak, and so is the one in {where}, which comes first",
            f"remove `weak` from this one, or link {own_file} before {rival_file}",
        )
    return Account(
        f"the strong definition in {where} wins", "remove that definition, if this is the one that you want"
    )


def _lto_dropped(catalogue: Catalogue, subject: Subject) -> Account:
    if subject.row == NO_ROW:
        return Account(
            "it was inlined, and link-time optimisation removed every caller", "call it from live code"
        )
    reason = "link-time optimisation saw no use of it"
    if hint := _missing_extern_c(catalogue, subject):
        return Account(f"{reason}: {hint.reason}", hint.fix)
    reason += ", and removed it before the linker's roots applied"
    if not subject.marked and catalogue.is_external(subject):
        option = undefined_option(catalogue.record, catalogue.record.symbol(subject.row))
        return Account(reason, f"link with {option}, or add `used` if assembly refers to it")
    return Account(reason, _used_and_held(catalogue, subject, "add `used`"))


def _start_stop_gc(catalogue: Catalogue, subject: Subject) -> Account:
    name = catalogue.record.section_name(catalogue.record.section_of(subject.row))
    linker = catalogue.record.linker.title
    reason = f"live code reads the bounds of section `{name}`, which {linker} does not count as a reference"
    fix = ways_to_hold(catalogue, subject)
    if catalogue.record.format != "elf":
        return Account(reason, fix)
    if any(each.name in (f"__start_{name}", f"__stop_{name}") for each in catalogue.script.assignments):
        return Account(reason, fix)
    option = "link with `-Wl,-z,nostart-stop-gc`"
    return Account(reason, f"{fix}, or {option}" if fix.startswith(("add", "write", "compile")) else option)


def _script_discard(catalogue: Catalogue, subject: Subject) -> Account:
    section, linker = catalogue.input_section(subject), catalogue.record.linker.name
    pattern, keep = catalogue.script.placing(section, linker), keep_statement(catalogue, subject)
    if pattern is None or not pattern.discards:
        reason = f"no script places its section `{section.name}`, or the section is flagged to be left out"
        return Account(reason, f"add `{keep}` to an output section")
    if pattern.place.path == DEFAULT_PATH:
        return Account(
            f"the linker's built-in script discards section `{section.name}`", "give the section another name"
        )
    where = f"{pattern.place.path}:{pattern.place.line}"
    reason = (
        f"`{pattern.file}({pattern.section})` under /DISCARD/ at {where} takes its section `{section.name}`"
    )
    if (keeping := catalogue.script.keeping(section, linker)) and not keeping.discards:
        return Account(
            f"{reason} before the KEEP on line {keeping.place.line}",
            f"move the /DISCARD/ at {where} below that KEEP",
        )
    return Account(reason, f"add `{keep}` to an output section above {where}")


def _unreferenced(catalogue: Catalogue, subject: Subject) -> Account:
    record = catalogue.record
    if subject.row == NO_ROW:
        return Account("it was inlined, and the linker collected every caller", "call it from live code")
    reason = "nothing live refers to it"
    if hint := _missing_extern_c(catalogue, subject) or _mistyped_section(catalogue, subject):
        return Account(f"{reason}: {hint.reason}", hint.fix)
    for mark, table in INIT_SECTIONS.items():
        if mark in subject.marks and catalogue.own_script:
            fix = f"add `KEEP(*(SORT({table}.*) {table}))` to an output section in {catalogue.own_script}"
            return Account(f"{record.linker.title} collects `{table}` unless the script keeps it", fix)
    if "used" in subject.marks and is_flagless_common(catalogue, subject):
        reason += f", and {record.linker.title} ignores `used` on a common symbol"
    elif catalogue.has(record.section_of(subject.row), Trait.RETAIN):
        reason += f", and {record.linker.title} ignores the flag that `retain` sets"
    elif "retain" in subject.marks and record.format == "elf":
        reason += ", and its section no longer has the flag that `retain` sets, as after gold's `-r`"
    elif "used" in subject.marks and record.format == "elf":
        reason += ", and `used` does not bind the linker"
    elif "used" in subject.marks and record.format == "coff":
        is_mingw = record.options["is_mingw"]
        reason += ", and `used` " + (
            "does not bind MinGW's linkers" if is_mingw else "protects only external names on COFF"
        )
    return Account(reason, ways_to_hold(catalogue, subject))


def _missing_extern_c(catalogue: Catalogue, subject: Subject) -> Account | None:
    record = catalogue.record
    symbol, plain = record.symbol(subject.row), catalogue.name(subject).rpartition("::")[2]
    if not catalogue.without_prefix(symbol).startswith(("_Z", "?")) or not catalogue.is_function(subject):
        return None
    rival = catalogue.winner_named(catalogue.symbol_prefix + plain)
    if (
        rival == NO_ROW
        and catalogue.name_has(catalogue.symbol_prefix + plain, NameTrait.REFERENCED)
        and catalogue.name(subject) == plain
    ):
        return Account(
            f"its symbol is `{symbol}`, and other code asks for `{plain}`", 'declare it `extern "C"`'
        )
    if rival != NO_ROW and record.definitions.binding[rival] == Binding.WEAK:
        where = catalogue.whereabouts(catalogue.subject(rival))
        return Account(
            f"its symbol is `{symbol}`, so it does not replace the weak `{plain}` in {where}",
            'declare it `extern "C"`',
        )
    return None


def _mistyped_section(catalogue: Catalogue, subject: Subject) -> Account | None:
    record, asked = catalogue.record, subject.marked and subject.marked.section
    if not asked or catalogue.script.placing(catalogue.input_section(subject), record.linker.name):
        return None
    from difflib import get_close_matches

    bounded = {record.name(number).removeprefix("__start_") for number in record.names_holding("\0__start_")}
    kept = {
        each.section
        for each in catalogue.script.patterns
        if each.keep and re.fullmatch(r"[\w.]+", each.section)
    }
    for meant in get_close_matches(asked, sorted(bounded | kept), n=1, cutoff=0.85):
        if meant != asked:
            keeper = "whose bounds the program reads" if meant in bounded else "which the script keeps"
            hold = ways_to_hold(catalogue, subject)
            return Account(
                f"its section is `{asked}`, not `{meant}`, {keeper}",
                f'write `section("{meant}")` if that was meant; otherwise {hold}',
            )
    return None


def _unexplained(catalogue: Catalogue, subject: Subject) -> Account:
    if subject.row == NO_ROW and subject.marked:
        return compiler_account(subject.marked, Cause.UNEXPLAINED)
    if not catalogue.has_section(subject):
        return Account(
            "link-time optimisation merged several statics of this name, and nothing tells which it kept",
            "give it a name of its own",
        )
    title = catalogue.record.linker.title
    return Account(
        f"{title} dropped it, although keepmark's model keeps it",
        "look for its section in the linker's map (`-Wl,-Map=FILE`)",
    )


ACCOUNTS: dict[Cause, Callable[[Catalogue, Subject], Account]] = {
    Cause.NOT_EMITTED: _not_emitted,
    Cause.INLINED: _inlined,
    Cause.FOLDED: _folded,
    Cause.ATTRIBUTE_IGNORED: _attribute_ignored,
    Cause.MEMBER_NOT_LOADED: _member_not_loaded,
    Cause.OVERRIDDEN: _overridden,
    Cause.LTO_DROPPED: _lto_dropped,
    Cause.START_STOP_GC: _start_stop_gc,
    Cause.SCRIPT_DISCARD: _script_discard,
    Cause.UNREFERENCED: _unreferenced,
    Cause.UNEXPLAINED: _unexplained,
}
