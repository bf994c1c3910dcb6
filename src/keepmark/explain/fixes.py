"""The narrowest thing that makes this linker keep a definition, with this compiler."""

import os
import re
from collections import defaultdict
from functools import lru_cache
from string import digits

from keepmark.explain.conventions import conventions_of
from keepmark.explain.edits import (
    Language,
    add_attribute,
    as_written,
    compile_with,
    edit_definition,
    edit_script,
    language_of,
    make_external,
    taking_first,
)
from keepmark.link.facts import LTO_OUTPUT
from keepmark.link.script.globs import literal_prefix
from keepmark.link.script.model import Pattern
from keepmark.link.script.sources import DEFAULT_PATH
from keepmark.model.fates import Mark
from keepmark.model.fixes import Action, Change, Fix, Hint
from keepmark.names import is_like_a_vector_section, is_ordinary_section
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.query.symtab import SymbolRef, Symtab

# A wildcard that gathers whatever the compiler left without a section of its own.
CATCH_ALL = re.compile(r"(\.([lst]?(data|bss)|[ls]?rodata|text))?\.?\*?|COMMON")
ENFORCE = "build with `keepmark run --enforce`"


def way_to_keep(symtab: Symtab, sym: SymbolRef) -> Fix:
    if pattern := discarding(symtab, sym):
        return way_past(pattern, symtab, sym)
    if pattern := _own_pattern(symtab, sym):
        return Fix.of(keep_pattern(symtab, pattern))
    placing = _way_for_vectors(symtab, sym) or _way_for_a_level(symtab, sym)
    return placing or _way_by_marks(symtab, sym) or _way_by_link(symtab, sym)


def way_to_emit(symtab: Symtab, symbol: str) -> str:
    """For what left no symbol. Its file may have no mark to show whether the compiler honours `retain`."""
    conventions = conventions_of(symtab)
    if conventions.obeys_used or not symtab.record.options.get("gc_sections"):
        return "Mark it `__attribute__((used))`."
    is_plain = symbol.isidentifier() and not symbol.startswith("_Z")  # Linkage is part of a mangled name.
    option = conventions.undefined_option(symbol if is_plain else "SYMBOL").clause
    linkage = 'external linkage (`extern "C"` in C++)' if is_plain else "external linkage"
    return f"Give it {linkage} and no `inline`, and {option}."


def _way_for_a_level(symtab: Symtab, sym: SymbolRef) -> Fix | None:
    """A mark would keep an entry whose level the script lacks, but outside the table."""
    section = symtab.input_section(sym).name
    if not symtab.own_script or symtab.is_function(sym) or symtab.placing(sym):
        return None
    stem = section.rstrip(digits)
    levels = {
        int(level): each
        for each in symtab.script.patterns
        if each.keep
        and each.section.startswith(stem)
        and (level := each.section[len(stem) :].rstrip("*")).isdecimal()
    }
    if stem == section or not levels:
        return None
    lower = [each for each in levels if each < int(section[len(stem) :])]
    side, rule = ("after", levels[max(lower)]) if lower else ("before", levels[min(levels)])
    where = f"just {side} the rule for `{rule.section}` ({symtab.script_line(rule.place)})"
    return Fix.of(f"add `{keep_statement(symtab, sym)}` between the table's bounds, {where}")


def _way_for_vectors(symtab: Symtab, sym: SymbolRef) -> Fix | None:
    """A vector table that the script has no rule for must come first, which no mark or option achieves."""
    section = symtab.input_section(sym).name
    if symtab.is_function(sym) or is_ordinary_section(section) or not is_like_a_vector_section(section):
        return None
    first = next((each for each in symtab.script.patterns if not each.discards), None)
    if not (symtab.own_script and first) or symtab.placing(sym) or not as_written(symtab, first):
        return None
    return Fix.of(taking_first(symtab, first, keep_statement(symtab, sym)), is_safe=False)


def keep_pattern(symtab: Symtab, pattern: Pattern) -> Change:
    """Put a line of the script under KEEP as it stands, since the order of its entries may bound a table."""
    alone, written = f"KEEP({pattern.file}({pattern.section}))", as_written(symtab, pattern)
    if written is None:
        return Hint(
            f"put `KEEP(...)` around the rule for `{pattern.section}` at {symtab.script_line(pattern.place)}"
        )
    beside = (each for each in symtab.script.patterns if each.position == pattern.position)
    if any(CATCH_ALL.fullmatch(each.section) for each in beside):
        return _keep_beside(symtab, pattern, written, alone)
    return edit_script(symtab, Action.REPLACE, pattern.place, written, f"KEEP({written})")


def _keep_beside(symtab: Symtab, pattern: Pattern, written: str, keep: str) -> Change:
    """The first rule that fits a section places it, so a KEEP after that rule moves nothing.

    gold heeds no later rule. There the KEEP must come first, which puts the section ahead of the others.
    """
    if symtab.record.linker.name != "gold":
        return edit_script(symtab, Action.INSERT_AFTER, pattern.place, written, keep)
    return Hint(edit_script(symtab, Action.INSERT_BEFORE, pattern.place, written, keep).clause)


def _way_by_marks(symtab: Symtab, sym: SymbolRef) -> Fix | None:
    conventions, compiler = conventions_of(symtab), sym.compiler
    has_used, has_retain = Mark.USED in sym.marks, Mark.RETAIN in sym.marks
    if conventions.forgets_marks(sym):
        used = [] if has_used else [add_attribute(symtab, sym, "used")]
        return Fix.of("give it an initialiser", *used)
    if not has_used and conventions.used_binds(sym):
        return Fix.of(add_attribute(symtab, sym, "used"))
    if not has_retain and _can_retain(symtab, sym):
        # GCC's LTO removes what has `retain` alone, and any compiler removes such a static.
        is_emitted = sym.marked and sym.marked.is_external and not (compiler and compiler.lto)
        marks = add_attribute(symtab, sym, "retain" if has_used or is_emitted else "used, retain")
        # A common symbol has no section to carry the flag.
        fix = Fix.of(*["give it an initialiser"] * symtab.is_common(sym), marks)
        others = (
            _only_placed_beside(symtab, sym) if has_used and compiler and compiler.family == "gcc" else []
        )
        if not others:
            return fix
        summary = f"{fix.clause}, also to the rest of its section in this file, which GCC wants alike"
        edits = (add_attribute(symtab, each, "retain") for each in others)
        return Fix.of(*fix.changes, *edits)._replace(summary=summary)
    if has_retain and compiler and compiler.retain_option:
        return Fix.of(compile_with(symtab, sym, compiler.retain_option))
    return None


def _only_placed_beside(symtab: Symtab, sym: SymbolRef) -> list[SymbolRef]:
    """The definitions that share its input section, and have no mark that would give them this advice."""
    sharing = _only_placed(symtab).get((sym.file, sym.marked and sym.marked.section), [])
    if any(each.row == sym.row for each in sharing):  # It is yet to get `used`, and so is each of them.
        return []
    return sharing


@lru_cache(maxsize=1)
def _only_placed(symtab: Symtab) -> dict[tuple[int, str | None], list[SymbolRef]]:
    found = defaultdict(list)
    for each in symtab.marked:
        if each.marked and each.marks == (Mark.SECTION,) and each.row != NO_ROW:
            found[each.file, each.marked.section].append(each)
    return dict(found)


def _way_by_link(symtab: Symtab, sym: SymbolRef) -> Fix:
    conventions, record = conventions_of(symtab), symtab.record
    if sym.row != NO_ROW and symtab.is_external(sym):
        fix = Fix.of(conventions.undefined_option(record.symbol(sym.row)))
        if record.definitions.binding[sym.row] == Binding.WEAK and not conventions.keeps_weak_roots:
            strong = edit_definition(symtab, sym, Action.REMOVE_SPECIFIER, "weak")
            return Fix.of(strong, is_safe=False).then(fix)
    elif symtab.own_script and symtab.input_section(sym).name:
        fix = Fix.of(_keep_in_place(symtab, sym))
    elif language_of(symtab, sym) is not Language.C:
        fix = Fix.of(add_attribute(symtab, sym, "used, retain"))
    elif conventions.used_binds_externals():
        used = [] if Mark.USED in sym.marks else [add_attribute(symtab, sym, "used")]
        fix = Fix.of(make_external(symtab, sym), *used, is_safe=False)
    else:
        fix = Fix.of("give it external linkage", conventions.undefined_option("SYMBOL").clause)
    return fix.or_else(ENFORCE) if _can_enforce(symtab, sym) else fix


def _keep_in_place(symtab: Symtab, sym: SymbolRef) -> Change:
    """A KEEP beside the rule that takes the section now leaves it in the same output section."""
    keep, pattern = keep_statement(symtab, sym), symtab.placing(sym)
    if pattern and pattern.place.path != DEFAULT_PATH and (written := as_written(symtab, pattern)):
        return _keep_beside(symtab, pattern, written, keep)
    return Hint(f"add `{keep}` to {symtab.own_script}")


def _can_retain(symtab: Symtab, sym: SymbolRef) -> bool:
    conventions, compiler = conventions_of(symtab), sym.compiler
    can_carry_it = conventions.retains_statics or symtab.is_external(sym)
    return can_carry_it and bool(compiler and compiler.honours_retain) and conventions.knows_retain()


def _can_enforce(symtab: Symtab, sym: SymbolRef) -> bool:
    is_clang = sym.compiler is not None and sym.compiler.family == "clang"
    binds_used = is_clang and conventions_of(symtab).enforces_used
    return Mark.RETAIN in sym.marks or (Mark.USED in sym.marks and binds_used)


def would_stay(symtab: Symtab, sym: SymbolRef) -> bool:
    """Whether scripts and garbage collection would leave it alone, once the linker has it."""
    record, conventions = symtab.record, conventions_of(symtab)
    if discarding(symtab, sym):
        return False
    if not record.options.get("gc_sections") or sym.runs_by_itself:
        return True
    if symtab.name(sym).startswith(("-[", "+[")):  # an Objective-C class or category lists its methods
        return True
    if symtab.has_section(sym):
        is_retained = symtab.has(record.section_of(sym.row), Trait.RETAIN) and conventions.knows_retain()
    else:
        is_retained = Mark.RETAIN in sym.marks and _can_retain(symtab, sym)
    return (
        is_retained
        or (Mark.USED in sym.marks and conventions.used_binds(sym))
        or conventions.keeps_unmarked(sym)
        or symtab.script.keeping(symtab.input_section(sym), record.linker.name) is not None
    )


def discarding(symtab: Symtab, sym: SymbolRef) -> Pattern | None:
    pattern = symtab.placing(sym) if symtab.input_section(sym).name else None
    return pattern if pattern and pattern.discards else None


def way_past(discard: Pattern, symtab: Symtab, sym: SymbolRef) -> Fix:
    if discard.place.path == DEFAULT_PATH:
        return Fix.of("give the section another name")
    where = symtab.script_line(discard.place)
    return Fix.of(f"add `{keep_statement(symtab, sym)}` to an output section above {where}")


def keep_statement(symtab: Symtab, sym: SymbolRef) -> str:
    section = symtab.input_section(sym)
    is_shared = is_ordinary_section(section.name) and section.name.count(".") < 2 and "$" not in section.name
    if is_shared and section.path != LTO_OUTPUT:
        return f"KEEP(*{os.path.basename(section.member or section.path)}({section.name}))"
    return f"KEEP(*({section.name}))"


def _own_pattern(symtab: Symtab, sym: SymbolRef) -> Pattern | None:
    """The line of the user's script that is there to place this very kind of section."""
    if not symtab.own_script:
        return None
    pattern = symtab.placing(sym)
    if not pattern or pattern.keep or pattern.discards or pattern.place.path == DEFAULT_PATH:
        return None
    if symtab.is_function(sym) and literal_prefix(pattern.section) != pattern.section:
        return None  # it gathers separate functions, not one table
    return None if CATCH_ALL.fullmatch(pattern.section) else pattern
