"""The narrowest thing that makes this linker keep a definition, with this compiler."""

import os
import re
import shlex

from keepmark.explain.subjects import Catalogue, Subject
from keepmark.link.elf.rules import rules_of
from keepmark.link.script.model import Pattern
from keepmark.link.script.sources import DEFAULT_PATH
from keepmark.objects.traits import NO_ROW, Trait

# Sections that compilers name, and that hold unrelated things
ORDINARY = re.compile(r"(\.([lst]?(data|bss)|[ls]?rodata|text)|COMMON)(\..*)?")
CATCH_ALL = re.compile(r"(\.([lst]?(data|bss)|[ls]?rodata|text))?\.?\*?")
ENFORCE = "build with `keepmark run --enforce`"


def undefined_option(symbol: str) -> str:
    return f"`{shlex.quote(f'-Wl,-u,{symbol}')}`"


def can_retain(catalogue: Catalogue, subject: Subject) -> bool:
    compiler = subject.compiler
    return bool(compiler and compiler.honours_retain) and rules_of(catalogue.record.linker).knows_retain


def retain_marks(subject: Subject) -> str:
    """GCC's LTO removes what has `retain` alone, and any compiler removes such a static."""
    has_used = "used" in subject.marks
    is_safe = (
        subject.marked and subject.marked.is_external and not (subject.compiler and subject.compiler.lto)
    )
    return "`retain`" if has_used or is_safe else "`used, retain`"


def ways_to_hold(catalogue: Catalogue, subject: Subject) -> str:
    """A clause that starts in lower case, such as "add `retain`"."""
    compiler, record = subject.compiler, catalogue.record
    if pattern := _own_pattern(catalogue, subject):
        written = f"{pattern.file}({pattern.section})"
        return f"write `KEEP({written})` at {pattern.place.path}:{pattern.place.line}"
    if "retain" not in subject.marks and can_retain(catalogue, subject):
        return f"add {retain_marks(subject)}"
    if "retain" in subject.marks and compiler and compiler.retain_option:
        return f"compile with `{compiler.retain_option}`"
    enforce = f", or {ENFORCE}" if "retain" in subject.marks else ""
    if subject.row != NO_ROW and catalogue.is_external(subject):
        return f"link with {undefined_option(record.symbol(subject.row))}{enforce}"
    if catalogue.own_script and catalogue.input_section(subject).name:
        return f"add `{keep_statement(catalogue, subject)}` to {catalogue.own_script}{enforce}"
    return f"give it external linkage and link with `-Wl,-u` and its symbol{enforce}"


def is_held(catalogue: Catalogue, subject: Subject) -> bool:
    """Whether garbage collection would leave it alone, once the linker has it."""
    record, marked = catalogue.record, subject.marked
    if not record.options.get("gc_sections") or not {"constructor", "destructor"}.isdisjoint(subject.marks):
        return True
    if catalogue.has_section(subject):
        has_flag = catalogue.has(record.section_of(subject.row), Trait.RETAIN)
        is_retained = has_flag and rules_of(record.linker).knows_retain
    else:
        is_retained = "retain" in subject.marks and can_retain(catalogue, subject)
    if is_retained:
        return True
    if marked and marked.section and rules_of(record.linker).start_stop != "never":
        bounds = (f"__start_{marked.section}", f"__stop_{marked.section}")
        if not record.options.get("start_stop_gc") and any(map(record.name_number, bounds)):
            return True
    return catalogue.script.keeping(catalogue.input_section(subject), record.linker.name) is not None


def keep_statement(catalogue: Catalogue, subject: Subject) -> str:
    section = catalogue.input_section(subject)
    if ORDINARY.fullmatch(section.name) and section.name.count(".") < 2:
        return f"KEEP(*{os.path.basename(section.member or section.path)}({section.name}))"
    return f"KEEP(*({section.name}))"


def _own_pattern(catalogue: Catalogue, subject: Subject) -> Pattern | None:
    """The line of the user's script that is there to place this very kind of section."""
    if not catalogue.own_script:
        return None
    pattern = catalogue.script.placing(catalogue.input_section(subject), catalogue.record.linker.name)
    if not pattern or pattern.keep or pattern.discards or pattern.place.path == DEFAULT_PATH:
        return None
    return None if CATCH_ALL.fullmatch(pattern.section) or pattern.section == "COMMON" else pattern
