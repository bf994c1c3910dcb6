"""For each way of being lost: the reason in plain words, and the fix."""

from collections.abc import Callable

from keepmark.explain.conventions import conventions_of
from keepmark.explain.fixes import keep_statement, way_past, way_to_keep, would_stay
from keepmark.explain.members import member_not_loaded, way_to_load
from keepmark.explain.typos import missing_extern_c, misspelt_handler, mistyped_section
from keepmark.link.facts import bounds_of
from keepmark.link.script.sources import DEFAULT_PATH
from keepmark.model.fates import UNNEEDED, Cause
from keepmark.model.fixes import Account, Change
from keepmark.model.units import Compiler, Marked
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.query.catalogue import Catalogue, Subject
from keepmark.requests import owner_in

INIT_SECTIONS = {"constructor": ".init_array", "destructor": ".fini_array"}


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


def compiler_title(compiler: Compiler | None) -> str:
    return f"{compiler.family} {compiler.version} for {compiler.target}" if compiler else "the compiler"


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
    if "used" not in subject.marks:
        fix = _used_and_kept(catalogue, subject, fix)
    if not (file := catalogue.record.files[subject.file]).is_loaded:
        reason += f"; nor did anything make the linker load {file.label}"
        fix += f"; then {way_to_load(catalogue, subject)}"
    return Account(reason, fix)


def _used_and_kept(catalogue: Catalogue, subject: Subject, add_used: str) -> str:
    """`used` gets it past the compiler; the linker may need something more."""
    marked = subject.marked and subject.marked._replace(marks=(*subject.marks, "used"))
    emitted = subject._replace(marked=marked)
    if not marked or would_stay(catalogue, emitted):
        return add_used
    fix = way_to_keep(catalogue, emitted)
    return "add `used, retain`" if fix.change is Change.RETAIN else f"{add_used}, and {fix.clause}"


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
    who = compiler_title(subject.compiler)
    if "section" in subject.marked.ignored:
        return Account(
            f"{who} ignored `section`, so it is not in `{subject.marked.section}`, and nothing refers to it",
            "define it outside the template, or as an explicit specialisation, where `section` works",
        )
    return Account(
        f"{who} ignored `retain`, and nothing refers to it", way_to_keep(catalogue, subject).clause
    )


def _member_not_loaded(catalogue: Catalogue, subject: Subject) -> Account:
    reason, fix = member_not_loaded(catalogue, subject)
    if subject.row == NO_ROW and subject.marked and subject.marked.callers:  # it was inlined as well
        fix += f"; then {_used_and_kept(catalogue, subject, 'add `used`')}"
    return Account(reason, fix)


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
    if bindings[subject.row] == Binding.COMMON:
        reason = f"it is a common symbol, and the definition in {where} stands for it"
        return Account(reason, "make it `static`, if it is meant to be a variable of its own")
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
    if hint := missing_extern_c(catalogue, subject) or misspelt_handler(catalogue, subject):
        return Account(f"{reason}: {hint.reason}", hint.fix)
    reason += ", and removed it before the linker's roots applied"
    if not subject.marked and catalogue.is_external(subject):
        option = conventions_of(catalogue).undefined_option(catalogue.record.symbol(subject.row))
        return Account(reason, f"link with {option}, or add `used` if assembly refers to it")
    return Account(reason, _used_and_kept(catalogue, subject, "add `used`"))


def _start_stop_gc(catalogue: Catalogue, subject: Subject) -> Account:
    name = catalogue.record.section_name(catalogue.record.section_of(subject.row))
    linker = catalogue.record.linker.title
    reason = f"live code reads the bounds of section `{name}`, which {linker} does not count as a reference"
    fix = way_to_keep(catalogue, subject)
    is_assigned = any(each.name in bounds_of(name) for each in catalogue.script.assignments)
    if is_assigned or not conventions_of(catalogue).can_count_bounds:
        return Account(reason, fix.clause)
    option = "link with `-Wl,-z,nostart-stop-gc`"
    is_simpler = fix.change in (Change.DEFINITION, Change.LINK_OPTIONS)
    return Account(reason, option if is_simpler else f"{fix.clause}, or {option}")


def _script_discard(catalogue: Catalogue, subject: Subject) -> Account:
    section, linker = catalogue.input_section(subject), catalogue.record.linker.name
    pattern, keep = catalogue.placing(subject), keep_statement(catalogue, subject)
    if pattern is None or not pattern.discards:
        reason = f"no script places its section `{section.name}`, or the section is flagged to be left out"
        return Account(reason, f"add `{keep}` to an output section")
    fix = way_past(pattern, catalogue, subject).clause
    if pattern.place.path == DEFAULT_PATH:
        return Account(f"the linker's built-in script discards section `{section.name}`", fix)
    where = f"{pattern.place.path}:{pattern.place.line}"
    reason = (
        f"`{pattern.file}({pattern.section})` under /DISCARD/ at {where} takes its section `{section.name}`"
    )
    if (keeping := catalogue.script.keeping(section, linker)) and not keeping.discards:
        return Account(
            f"{reason} before the KEEP on line {keeping.place.line}",
            f"move the /DISCARD/ at {where} below that KEEP",
        )
    return Account(reason, fix)


def _unreferenced(catalogue: Catalogue, subject: Subject) -> Account:
    record = catalogue.record
    if subject.row == NO_ROW:
        return Account("it was inlined, and the linker collected every caller", "call it from live code")
    reason = "nothing live refers to it"
    if (
        hint := missing_extern_c(catalogue, subject)
        or misspelt_handler(catalogue, subject)
        or mistyped_section(catalogue, subject)
    ):
        return Account(f"{reason}: {hint.reason}", hint.fix)
    for mark, table in INIT_SECTIONS.items():
        if mark in subject.marks and catalogue.own_script:
            fix = f"add `KEEP(*(SORT({table}.*) {table}))` to an output section in {catalogue.own_script}"
            return Account(f"{record.linker.title} collects `{table}` unless the script keeps it", fix)
    conventions = conventions_of(catalogue)
    if "used" in subject.marks and conventions.forgets_marks(subject):
        reason += f", and {record.linker.title} ignores `used` on a common symbol"
    elif catalogue.has(record.section_of(subject.row), Trait.RETAIN):
        reason += f", and {record.linker.title} ignores the flag that `retain` sets"
    elif failure := conventions.why_mark_failed(subject):
        reason += f", and {failure}"
    return Account(reason, way_to_keep(catalogue, subject).clause)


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
