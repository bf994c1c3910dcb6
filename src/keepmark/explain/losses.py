"""For each way of being lost: the reason in plain words, and the fix."""

from collections.abc import Callable

from keepmark.explain.conventions import conventions_of
from keepmark.explain.edits import add_attribute, edit_definition, taking_first
from keepmark.explain.fixes import keep_pattern, keep_statement, way_past, way_to_keep, would_stay
from keepmark.explain.members import member_not_loaded, way_to_load
from keepmark.explain.typos import missed_table, missing_extern_c, misspelt_handler, mistyped_section
from keepmark.link.facts import bounds_of
from keepmark.link.script.model import InputSection
from keepmark.link.script.sources import DEFAULT_PATH
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import UNNEEDED, Cause
from keepmark.model.fixes import Action, Diagnosis, Edit, Fix, Hint, LinkOption
from keepmark.model.units import Compiler, Marked
from keepmark.names import is_static_initialiser
from keepmark.objects.elf.constants import EM_AVR, SHF_ALLOC
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.query.symtab import SymbolRef, Symtab
from keepmark.requests import owner_in

INIT_SECTIONS = {"constructor": ".init_array", "destructor": ".fini_array"}
AVR_INIT_SECTIONS = {"constructor": ".ctors", "destructor": ".dtors"}
OUTSIDE_TEMPLATE = "define it outside the template, or as an explicit specialisation, where `section` works"


def diagnose(symtab: Symtab, sym: SymbolRef, cause: Cause) -> Diagnosis:
    if sym.marked and sym.marked.lowered and cause in UNNEEDED:
        return _as_requested(sym.marked)
    return DIAGNOSES[cause](symtab, sym)


def _hinted(reason: str, hint: str) -> Diagnosis:
    return Diagnosis(reason, Fix.of(hint))


def _as_requested(marked: Marked) -> Diagnosis:
    owners = " or ".join(f"`{owner}`" for owner in map(owner_in, marked.annotations) if owner)
    reason = (
        f"it is kept only with {owners}, which is not in the image" if owners else "nothing live refers to it"
    )
    return _hinted(reason, "nothing to do: its annotation asks for this")


def compiler_title(compiler: Compiler | None) -> str:
    return f"{compiler.family} {compiler.version} for {compiler.target}" if compiler else "the compiler"


def diagnose_compile(marked: Marked, cause: Cause, file: str | None) -> Diagnosis:
    """Explain a loss that needs no link to explain. `file` is where the definition stands."""

    def adding(attribute: str) -> Fix:
        name = marked.name.rpartition("::")[2]
        return Fix.of(
            Edit(Action.ADD_ATTRIBUTE, file or marked.file, marked.line, name, attribute, marked.section)
        )

    if cause is Cause.FOLDED:
        return _hinted(
            "the compiler ran it and stored its results as data", "nothing to do: its effect is in the image"
        )
    if cause is Cause.INLINED:
        return Diagnosis(_lives_on(marked.section), adding("noinline"))
    if cause is not Cause.NOT_EMITTED:
        return _hinted(
            "its object has no such symbol, and keepmark found no evidence of why",
            "add `used`, and look for it with `nm`",
        )
    if "used" in marked.marks:
        return _hinted(
            "the compiler emitted no definition, in spite of `used`",
            "give it an ordinary definition: instantiate a template, and declare a C `inline` "
            "function `extern`",
        )
    return Diagnosis("the compiler saw no need for it, and emitted no definition", adding("used"))


def _not_emitted(symtab: Symtab, sym: SymbolRef) -> Diagnosis:
    assert sym.marked
    reason, fix = diagnose_compile(sym.marked, Cause.NOT_EMITTED, None)
    if "used" not in sym.marks:
        fix = _used_and_kept(symtab, sym)
    if not (file := symtab.record.files[sym.file]).is_loaded:
        reason += f"; nor did anything make the linker load {file.label}"
        fix = fix.then(way_to_load(symtab, sym))
    return Diagnosis(reason, fix)


def _used_and_kept(symtab: Symtab, sym: SymbolRef) -> Fix:
    """`used` gets it past the compiler; the linker may need something more."""
    marked = sym.marked and sym.marked._replace(marks=(*sym.marks, "used"))
    emitted, used = sym._replace(marked=marked), Fix.of(add_attribute(symtab, sym, "used"))
    if missed := missed_table(symtab, sym):
        return used.then(missed.fix)
    if not marked or would_stay(symtab, emitted):
        return used
    fix = way_to_keep(symtab, emitted)
    if fix.changes == (add_attribute(symtab, sym, "retain"),):
        return Fix.of(add_attribute(symtab, sym, "used, retain"))
    return used.then(fix)


def _inlined(symtab: Symtab, sym: SymbolRef) -> Diagnosis:
    reason = _lives_on(sym.marked and sym.marked.section)
    return Diagnosis(reason, Fix.of(add_attribute(symtab, sym, "noinline")))


def _lives_on(section: str | None) -> str:
    return "its code lives on inside its callers" + f", outside section `{section}`" * bool(section)


def _folded(_: Symtab, sym: SymbolRef) -> Diagnosis:
    assert sym.marked
    return diagnose_compile(sym.marked, Cause.FOLDED, None)


def _attribute_ignored(symtab: Symtab, sym: SymbolRef) -> Diagnosis:
    assert sym.marked
    who = compiler_title(sym.compiler)
    if "section" in sym.marked.ignored:
        return _hinted(
            f"{who} ignored `section`, so it is not in `{sym.marked.section}`, and nothing refers to it",
            OUTSIDE_TEMPLATE,
        )
    return Diagnosis(f"{who} ignored `retain`, and nothing refers to it", way_to_keep(symtab, sym))


def _member_not_loaded(symtab: Symtab, sym: SymbolRef) -> Diagnosis:
    reason, fix = member_not_loaded(symtab, sym)
    if sym.row == NO_ROW and sym.marked and sym.marked.callers:  # it was inlined as well
        fix = fix.then(_used_and_kept(symtab, sym))
    return Diagnosis(reason, fix)


def _overridden(symtab: Symtab, sym: SymbolRef) -> Diagnosis:
    if sym.row == NO_ROW:
        return _hinted(
            "another definition won when `ld -r` merged its object",
            "make this one the only strong definition",
        )
    record, bindings = symtab.record, symtab.record.definitions.binding
    winner = record.definitions.winner[sym.row]
    own_file = record.files[sym.file].label
    if winner == NO_ROW and not record.sections.is_duplicate[record.section_of(sym.row)]:
        return _hinted("an absolute symbol of the same name wins", "remove that symbol, or rename this one")
    if winner in (sym.row, NO_ROW):
        return _hinted(
            "the linker took an earlier file's copy of its section group", f"link {own_file} first"
        )
    if symtab.has(record.section_of(winner), Trait.SYNTHETIC):
        places = [each.place for each in symtab.script.assignments if each.name == record.symbol(winner)]
        where = symtab.script_line(places[-1]) if places else "the linker"
        return _hinted(
            f"the assignment at {where} replaces it", "remove that assignment, or write it with PROVIDE"
        )
    rival = symtab.sym(winner)
    rival_file, where = record.files[rival.file].label, symtab.whereabouts(rival)
    if bindings[sym.row] == Binding.COMMON:
        reason = f"it is a common symbol, and the definition in {where} stands for it"
        return _hinted(reason, "make it `static`, if it is meant to be a variable of its own")
    reorder = f"link {own_file} before {rival_file}"
    if record.sections.is_duplicate[record.section_of(sym.row)]:
        fix = Fix.of("give every copy the same marks").or_else(reorder)
        return Diagnosis(f"the linker took the copy in {rival_file}", fix)
    if bindings[winner] == Binding.WEAK:
        fix = Fix.of(edit_definition(symtab, sym, Action.REMOVE_SPECIFIER, "weak"), is_safe=False)
        return Diagnosis(f"it is weak, and so is the one in {where}, which comes first", fix.or_else(reorder))
    return _hinted(
        f"the strong definition in {where} wins", "remove that definition, if this is the one that you want"
    )


def _lto_dropped(symtab: Symtab, sym: SymbolRef) -> Diagnosis:
    if sym.row == NO_ROW:
        return _hinted(
            "it was inlined, and link-time optimisation removed every caller", "call it from live code"
        )
    reason = "link-time optimisation saw no use of it"
    if slip := missing_extern_c(symtab, sym) or misspelt_handler(symtab, sym):
        return Diagnosis(f"{reason}: {slip.reason}", slip.fix)
    reason += ", and removed it before the linker's roots applied"
    if not sym.marked and symtab.is_function(sym):
        reason += "; the compiler may have inlined calls from its own file earlier"
    if not sym.marked and symtab.is_external(sym):
        option = conventions_of(symtab).undefined_option(symtab.record.symbol(sym.row))
        used = add_attribute(symtab, sym, "used").clause
        return Diagnosis(reason, Fix.of(option).or_else(f"{used} if assembly refers to it"))
    return Diagnosis(reason, _used_and_kept(symtab, sym))


def _start_stop_gc(symtab: Symtab, sym: SymbolRef) -> Diagnosis:
    name = symtab.record.section_name(symtab.record.section_of(sym.row))
    linker, conventions = symtab.record.linker.title, conventions_of(symtab)
    reason = f"live code reads the bounds of section `{name}`, which {linker} does not count as a reference"
    fix = way_to_keep(symtab, sym)
    is_assigned = any(each.name in bounds_of(name) for each in symtab.script.assignments)
    if is_assigned or not conventions.can_count_bounds:
        return Diagnosis(reason, fix)
    # One option for the whole table is simpler than an option or a hint for each entry.
    option = conventions.linker_option("-z", "nostart-stop-gc")
    is_simpler = any(isinstance(each, LinkOption | Hint) for each in fix.changes)
    return Diagnosis(reason, Fix.of(option) if is_simpler else fix.or_else(option))


def _script_discard(symtab: Symtab, sym: SymbolRef) -> Diagnosis:
    section, linker = symtab.input_section(sym), symtab.record.linker.name
    pattern, keep = symtab.placing(sym), keep_statement(symtab, sym)
    if pattern is None or not pattern.discards:
        reason = f"no script places its section `{section.name}`, or the section is flagged to be left out"
        return _hinted(reason, f"add `{keep}` to an output section")
    fix = way_past(pattern, symtab, sym)
    if pattern.place.path == DEFAULT_PATH:
        return Diagnosis(f"the linker's built-in script discards section `{section.name}`", fix)
    where = symtab.script_line(pattern.place)
    reason = (
        f"`{pattern.file}({pattern.section})` under /DISCARD/ at {where} takes its section `{section.name}`"
    )
    if (keeping := symtab.script.keeping(section, linker)) and not keeping.discards:
        return _hinted(
            f"{reason} before the KEEP on line {symtab.script_line(keeping.place).line}",
            f"move the /DISCARD/ at {where} below that KEEP",
        )
    return Diagnosis(reason, fix)


def _unreferenced(symtab: Symtab, sym: SymbolRef) -> Diagnosis:
    record = symtab.record
    if sym.row == NO_ROW:
        return _hinted("it was inlined, and the linker collected every caller", "call it from live code")
    reason, section = "nothing live refers to it", record.section_of(sym.row)
    if record.evidence is EvidenceKind.IMAGE:  # A map shows only its section.
        keep = f"add `KEEP(*({record.section_name(section)}))` to the script"
        return Diagnosis(reason, Fix.of("refer to it").or_else(keep))
    if (
        slip := missing_extern_c(symtab, sym)
        or misspelt_handler(symtab, sym)
        or mistyped_section(symtab, sym)
    ):
        return Diagnosis(f"{reason}: {slip.reason}", slip.fix)
    tables = AVR_INIT_SECTIONS if record.options.get("machine") == EM_AVR else INIT_SECTIONS
    for mark, table in tables.items():
        is_listed = mark in sym.marks or (mark == "constructor" and is_static_initialiser(symtab.name(sym)))
        if is_listed and symtab.own_script:
            return lost_table(symtab, table)
    conventions = conventions_of(symtab)
    if "used" in sym.marks and conventions.forgets_marks(sym):
        reason += f", and {record.linker.title} ignores `used` on a common symbol"
    elif symtab.has(section, Trait.RETAIN):
        reason += f", and {record.linker.title} ignores the flag that `retain` sets"
    elif failure := conventions.why_mark_failed(sym):
        reason += f", and {failure}"
    return Diagnosis(reason, way_to_keep(symtab, sym))


def lost_table(symtab: Symtab, table: str) -> Diagnosis:
    """A constructor runs only if its entry stays, so it is the table that needs the KEEP."""
    linker = symtab.record.linker
    ranked, plain = (
        symtab.script.placing(InputSection("any.o", None, name, SHF_ALLOC), linker.name)
        for name in (f"{table}.00101", table)
    )
    # In one rule, GNU ld would mix the entries that have a priority with those that have none.
    rules = f"KEEP(*(SORT_BY_INIT_PRIORITY({table}.*)))", f"KEEP(*({table}))"
    patterns = {each.position: each for each in (ranked, plain) if each}
    if discard := next((each for each in patterns.values() if each.discards), None):
        where = symtab.script_line(discard.place)
        return _hinted(
            f"`{discard.file}({discard.section})` under /DISCARD/ at {where} takes the entries of `{table}`",
            f"take `{discard.section}` out of that /DISCARD/, and keep the table with `{' '.join(rules)}`",
        )
    changes = [keep_pattern(symtab, each) for each in patterns.values() if not each.keep]
    lost = f"{table}.*" if plain and plain.keep else table
    if not changes and plain and not ranked:
        changes = [taking_first(symtab, plain, rules[0])]
    elif not changes and ranked:
        changes = [Hint(f"add `{rules[1]}` after the rule at {symtab.script_line(ranked.place)}")]
    elif not changes:
        # C libraries refer weakly to the bounds, so a table without them links and is never walked.
        start, end = (f"__{table[1:]}_{each}" for each in ("start", "end"))
        named = {each.name for each in symtab.script.assignments}
        text, home = " ".join(rules), "to an output section"
        if {start, end} <= named:
            home = f"between `{start}` and `{end}`"
        elif table != ".ctors" or symtab.may_be_read(start):
            text = f"{start} = .; {text} {end} = .;"
        changes = [Hint(f"add `{text}` {home} in {symtab.own_script}")]
    return Diagnosis(f"{linker.title} collects `{lost}` unless the script keeps it", Fix.of(*changes))


def _unexplained(symtab: Symtab, sym: SymbolRef) -> Diagnosis:
    if sym.row == NO_ROW and sym.marked:
        return diagnose_compile(sym.marked, Cause.UNEXPLAINED, None)
    if not symtab.has_section(sym):
        return _hinted(
            "link-time optimisation merged several statics of this name, and nothing tells which it kept",
            "give it a name of its own",
        )
    return _hinted(
        f"{symtab.record.linker.title} dropped it, although keepmark's model keeps it",
        "look for its section in the linker's map (`-Wl,-Map=FILE`)",
    )


DIAGNOSES: dict[Cause, Callable[[Symtab, SymbolRef], Diagnosis]] = {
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
