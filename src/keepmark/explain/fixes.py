"""The narrowest thing that makes this linker keep a definition, with this compiler."""

import os
import re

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
)
from keepmark.link.facts import LTO_OUTPUT
from keepmark.link.script.globs import literal_prefix
from keepmark.link.script.model import Pattern
from keepmark.link.script.sources import DEFAULT_PATH
from keepmark.model.fates import Mark
from keepmark.model.fixes import Action, Change, Fix, Hint
from keepmark.names import is_ordinary_section
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.query.catalogue import Catalogue, Subject

# A wildcard that gathers whatever the compiler left without a section of its own.
CATCH_ALL = re.compile(r"(\.([lst]?(data|bss)|[ls]?rodata|text))?\.?\*?|COMMON")
ENFORCE = "build with `keepmark run --enforce`"


def way_to_keep(catalogue: Catalogue, subject: Subject) -> Fix:
    if pattern := discarding(catalogue, subject):
        return way_past(pattern, catalogue, subject)
    if pattern := _own_pattern(catalogue, subject):
        return Fix.of(keep_pattern(catalogue, pattern))
    return _way_by_marks(catalogue, subject) or _way_by_link(catalogue, subject)


def keep_pattern(catalogue: Catalogue, pattern: Pattern) -> Change:
    """Put a line of the script under KEEP as it stands, since the order of its entries may bound a table."""
    alone, written = f"KEEP({pattern.file}({pattern.section}))", as_written(catalogue, pattern)
    if written is None:
        return Hint(f"write `{alone}` at {pattern.place.path}:{pattern.place.line}")
    beside = (each for each in catalogue.script.patterns if each.position == pattern.position)
    if any(CATCH_ALL.fullmatch(each.section) for each in beside):
        return _keep_beside(catalogue, pattern, written, alone)
    return edit_script(catalogue, Action.REPLACE, pattern.place, written, f"KEEP({written})")


def _keep_beside(catalogue: Catalogue, pattern: Pattern, written: str, keep: str) -> Change:
    """The first rule that fits a section places it, so a KEEP after that rule moves nothing.

    gold heeds no later rule. There the KEEP must come first, which puts the section ahead of the others.
    """
    if catalogue.record.linker.name != "gold":
        return edit_script(catalogue, Action.INSERT_AFTER, pattern.place, written, keep)
    return Hint(edit_script(catalogue, Action.INSERT_BEFORE, pattern.place, written, keep).clause)


def _way_by_marks(catalogue: Catalogue, subject: Subject) -> Fix | None:
    conventions, compiler = conventions_of(catalogue), subject.compiler
    has_used, has_retain = Mark.USED in subject.marks, Mark.RETAIN in subject.marks
    if conventions.forgets_marks(subject):
        used = [] if has_used else [add_attribute(catalogue, subject, "used")]
        return Fix.of("give it an initialiser", *used)
    if not has_used and conventions.used_binds(subject):
        return Fix.of(add_attribute(catalogue, subject, "used"))
    if not has_retain and _can_retain(catalogue, subject):
        # GCC's LTO removes what has `retain` alone, and any compiler removes such a static.
        is_emitted = subject.marked and subject.marked.is_external and not (compiler and compiler.lto)
        marks = add_attribute(catalogue, subject, "retain" if has_used or is_emitted else "used, retain")
        # A common symbol has no section to carry the flag.
        return Fix.of(*["give it an initialiser"] * catalogue.is_common(subject), marks)
    if has_retain and compiler and compiler.retain_option:
        return Fix.of(compile_with(catalogue, subject, compiler.retain_option))
    return None


def _way_by_link(catalogue: Catalogue, subject: Subject) -> Fix:
    conventions, record = conventions_of(catalogue), catalogue.record
    if subject.row != NO_ROW and catalogue.is_external(subject):
        fix = Fix.of(conventions.undefined_option(record.symbol(subject.row)))
        if record.definitions.binding[subject.row] == Binding.WEAK and not conventions.keeps_weak_roots:
            strong = edit_definition(catalogue, subject, Action.REMOVE_SPECIFIER, "weak")
            return Fix.of(strong, is_safe=False).then(fix)
    elif catalogue.own_script and catalogue.input_section(subject).name:
        fix = Fix.of(_keep_in_place(catalogue, subject))
    elif language_of(catalogue, subject) is not Language.C:
        fix = Fix.of(add_attribute(catalogue, subject, "used, retain"))
    elif conventions.used_binds_externals():
        used = [] if Mark.USED in subject.marks else [add_attribute(catalogue, subject, "used")]
        fix = Fix.of(make_external(catalogue, subject), *used, is_safe=False)
    else:
        fix = Fix.of("give it external linkage", conventions.undefined_option("SYMBOL").clause)
    return fix.or_else(ENFORCE) if _can_enforce(catalogue, subject) else fix


def _keep_in_place(catalogue: Catalogue, subject: Subject) -> Change:
    """A KEEP beside the rule that takes the section now leaves it in the same output section."""
    keep, pattern = keep_statement(catalogue, subject), catalogue.placing(subject)
    if pattern and pattern.place.path != DEFAULT_PATH and (written := as_written(catalogue, pattern)):
        return _keep_beside(catalogue, pattern, written, keep)
    return Hint(f"add `{keep}` to {catalogue.own_script}")


def _can_retain(catalogue: Catalogue, subject: Subject) -> bool:
    conventions, compiler = conventions_of(catalogue), subject.compiler
    can_carry_it = conventions.retains_statics or catalogue.is_external(subject)
    return can_carry_it and bool(compiler and compiler.honours_retain) and conventions.knows_retain()


def _can_enforce(catalogue: Catalogue, subject: Subject) -> bool:
    is_clang = subject.compiler is not None and subject.compiler.family == "clang"
    binds_used = is_clang and conventions_of(catalogue).enforces_used
    return Mark.RETAIN in subject.marks or (Mark.USED in subject.marks and binds_used)


def would_stay(catalogue: Catalogue, subject: Subject) -> bool:
    """Whether scripts and garbage collection would leave it alone, once the linker has it."""
    record, conventions = catalogue.record, conventions_of(catalogue)
    if discarding(catalogue, subject):
        return False
    if not record.options.get("gc_sections") or subject.runs_by_itself:
        return True
    if catalogue.name(subject).startswith(("-[", "+[")):  # an Objective-C class or category lists its methods
        return True
    if catalogue.has_section(subject):
        is_retained = (
            catalogue.has(record.section_of(subject.row), Trait.RETAIN) and conventions.knows_retain()
        )
    else:
        is_retained = Mark.RETAIN in subject.marks and _can_retain(catalogue, subject)
    return (
        is_retained
        or (Mark.USED in subject.marks and conventions.used_binds(subject))
        or conventions.keeps_unmarked(subject)
        or catalogue.script.keeping(catalogue.input_section(subject), record.linker.name) is not None
    )


def discarding(catalogue: Catalogue, subject: Subject) -> Pattern | None:
    pattern = catalogue.placing(subject) if catalogue.input_section(subject).name else None
    return pattern if pattern and pattern.discards else None


def way_past(discard: Pattern, catalogue: Catalogue, subject: Subject) -> Fix:
    path, line = discard.place
    if path == DEFAULT_PATH:
        return Fix.of("give the section another name")
    return Fix.of(f"add `{keep_statement(catalogue, subject)}` to an output section above {path}:{line}")


def keep_statement(catalogue: Catalogue, subject: Subject) -> str:
    section = catalogue.input_section(subject)
    is_shared = is_ordinary_section(section.name) and section.name.count(".") < 2 and "$" not in section.name
    if is_shared and section.path != LTO_OUTPUT:
        return f"KEEP(*{os.path.basename(section.member or section.path)}({section.name}))"
    return f"KEEP(*({section.name}))"


def _own_pattern(catalogue: Catalogue, subject: Subject) -> Pattern | None:
    """The line of the user's script that is there to place this very kind of section."""
    if not catalogue.own_script:
        return None
    pattern = catalogue.placing(subject)
    if not pattern or pattern.keep or pattern.discards or pattern.place.path == DEFAULT_PATH:
        return None
    if catalogue.is_function(subject) and literal_prefix(pattern.section) != pattern.section:
        return None  # it gathers separate functions, not one table
    return None if CATCH_ALL.fullmatch(pattern.section) else pattern
