"""The narrowest thing that makes this linker keep a definition, with this compiler."""

import os
import re

from keepmark.explain.conventions import conventions_of
from keepmark.link.facts import LTO_OUTPUT
from keepmark.link.script.globs import literal_prefix
from keepmark.link.script.model import Pattern
from keepmark.link.script.sources import DEFAULT_PATH
from keepmark.model.fates import Mark
from keepmark.model.fixes import Change, Fix
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.query.catalogue import Catalogue, Subject
from keepmark.query.inferred import ORDINARY

CATCH_ALL = re.compile(r"(\.([lst]?(data|bss)|[ls]?rodata|text))?\.?\*?")
ENFORCE = "build with `keepmark run --enforce`"


def way_to_keep(catalogue: Catalogue, subject: Subject) -> Fix:
    if pattern := discarding(catalogue, subject):
        return way_past(pattern, catalogue, subject)
    if pattern := _own_pattern(catalogue, subject):
        written = f"{pattern.file}({pattern.section})"
        for source in (each for each in catalogue.record.scripts if each.path == pattern.place.path):
            line = "".join(source.text.split("\n")[pattern.place.line - 1 : pattern.place.line])
            sorting = rf"(?:SORT\w*\s*\(\s*)+{re.escape(pattern.section)}\s*\)"
            if found := re.search(sorting, line):  # the order of its entries may be what bounds a table
                written = f"{pattern.file}({found[0]}{')' * found[0].count('(')}"
        return Fix(Change.SCRIPT, f"write `KEEP({written})` at {pattern.place.path}:{pattern.place.line}")
    return _way_by_marks(catalogue, subject) or _way_by_link(catalogue, subject)


def _way_by_marks(catalogue: Catalogue, subject: Subject) -> Fix | None:
    conventions, compiler = conventions_of(catalogue), subject.compiler
    has_used, has_retain = Mark.USED in subject.marks, Mark.RETAIN in subject.marks
    if conventions.forgets_marks(subject):
        return Fix(Change.DEFINITION, "give it an initialiser" + ("" if has_used else " and add `used`"))
    if not has_used and conventions.used_binds(subject):
        return Fix(Change.MARKS, "add `used`")
    if not has_retain and _can_retain(catalogue, subject):
        # GCC's LTO removes what has `retain` alone, and any compiler removes such a static.
        is_emitted = subject.marked and subject.marked.is_external and not (compiler and compiler.lto)
        fix = (
            Fix(Change.RETAIN, "add `retain`")
            if has_used or is_emitted
            else Fix(Change.MARKS, "add `used, retain`")
        )
        # A common symbol has no section to carry the flag.
        return (
            Fix(Change.DEFINITION, f"give it an initialiser and {fix.clause}")
            if catalogue.is_common(subject)
            else fix
        )
    if has_retain and compiler and compiler.retain_option:
        return Fix(Change.COMPILE_OPTIONS, f"compile with `{compiler.retain_option}`")
    return None


def _way_by_link(catalogue: Catalogue, subject: Subject) -> Fix:
    conventions, record = conventions_of(catalogue), catalogue.record
    enforce = f", or {ENFORCE}" if _can_enforce(catalogue, subject) else ""
    if subject.row != NO_ROW and catalogue.is_external(subject):
        option = conventions.undefined_option(record.symbol(subject.row))
        if record.definitions.binding[subject.row] == Binding.WEAK and not conventions.keeps_weak_roots:
            return Fix(Change.DEFINITION, f"remove `weak`, and link with {option}")
        return Fix(Change.LINK_OPTIONS, f"link with {option}{enforce}")
    if catalogue.own_script and catalogue.input_section(subject).name:
        return Fix(
            Change.SCRIPT, f"add `{keep_statement(catalogue, subject)}` to {catalogue.own_script}{enforce}"
        )
    if conventions.used_binds_externals():
        then = "" if Mark.USED in subject.marks else " and add `used`"
    else:
        then = f" and link with {conventions.undefined_option('SYMBOL')}"
    return Fix(Change.DEFINITION, f"give it external linkage{then}{enforce}")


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
        return Fix(Change.DEFINITION, "give the section another name")
    return Fix(
        Change.SCRIPT, f"add `{keep_statement(catalogue, subject)}` to an output section above {path}:{line}"
    )


def keep_statement(catalogue: Catalogue, subject: Subject) -> str:
    section = catalogue.input_section(subject)
    is_shared = ORDINARY.fullmatch(section.name) and section.name.count(".") < 2 and "$" not in section.name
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
    return None if CATCH_ALL.fullmatch(pattern.section) or pattern.section == "COMMON" else pattern
