"""The narrowest thing that makes this linker keep a definition, with this compiler."""

import os
import re
import shlex

from keepmark.explain.subjects import Catalogue, Subject
from keepmark.graph.kinds import UNREACHED
from keepmark.link.coff import rules as coff_rules
from keepmark.link.elf.rules import rules_of
from keepmark.link.facts import LTO_OUTPUT, bounds_of
from keepmark.link.script.globs import literal_prefix
from keepmark.link.script.model import Pattern
from keepmark.link.script.sources import DEFAULT_PATH
from keepmark.objects.coff.constants import SCN_LNK_COMDAT
from keepmark.objects.traits import NO_ROW, Binding, Trait
from keepmark.record.reader import Record

# Sections that compilers name, and that hold unrelated things
ORDINARY = re.compile(
    r"(\.([lst]?(data|bss)|[ls]?rodata|rdata|text|tls)|COMMON)([.$].*)?"
    r"|__(TEXT|DATA)\w*,__(text|text_?co\w+|StaticInit|const|data|bss|common|cstring|ustring|literal\d+|thread_\w+)"
)
CATCH_ALL = re.compile(r"(\.([lst]?(data|bss)|[ls]?rodata|text))?\.?\*?")
ENFORCE = "build with `keepmark run --enforce`"


def linker_option(record: Record, *words: str) -> str:
    """As a compiler driver takes it; clang-cl and clang differ on that for lld-link's, which stand bare."""
    is_bare = record.format == "coff" and not record.options["has_gnu_options"]
    return f"`{shlex.quote(','.join(words if is_bare else ('-Wl', *words)))}`"


def undefined_option(record: Record, symbol: str) -> str:
    """The option that makes a symbol a root, and loads the member that defines it."""
    if record.format != "coff" or record.linker.name == "bfd":
        return linker_option(record, "-u", symbol)
    # In lld, MinGW's -u only loads members.
    return linker_option(
        record, ("--require-defined=" if record.options["has_gnu_options"] else "/include:") + symbol
    )


def whole_archive_fix(record: Record, archive: str) -> str:
    if record.format == "macho":
        return f"link with {linker_option(record, '-force_load', archive)} in place of the archive"
    if record.format == "coff" and not record.options["has_gnu_options"]:
        return f"link with {linker_option(record, f'/wholearchive:{archive}')}"
    return f"put `-Wl,--whole-archive` around {os.path.basename(archive)}"


def knows_retain(record: Record) -> bool:
    """Whether the linker obeys what its format has for `retain`."""
    if record.format == "elf":
        return rules_of(record.linker).knows_retain
    return record.linker.name != "bfd"


def used_binds_linker(catalogue: Catalogue, subject: Subject) -> bool:
    """On COFF `used` becomes /INCLUDE, for external names only, and not with MinGW."""
    record = catalogue.record
    if record.format == "coff":
        return not record.options["is_mingw"] and catalogue.is_external(subject)
    return record.format == "macho" and not is_flagless_common(catalogue, subject)


def is_flagless_common(catalogue: Catalogue, subject: Subject) -> bool:
    """ld64.lld forgets `no_dead_strip` on a common symbol."""
    record = catalogue.record
    return _is_common(record, subject) and record.format == "macho" and record.linker.name == "lld"


def _is_common(record: Record, subject: Subject) -> bool:
    return subject.row != NO_ROW and record.definitions.binding[subject.row] == Binding.COMMON


def can_retain(catalogue: Catalogue, subject: Subject) -> bool:
    compiler = subject.compiler
    if catalogue.record.format == "coff" and not catalogue.is_external(subject):
        return False
    return bool(compiler and compiler.honours_retain) and knows_retain(catalogue.record)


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
    if pattern := discarding(catalogue, subject):
        return way_past(pattern, catalogue, subject)
    if pattern := _own_pattern(catalogue, subject):
        written = f"{pattern.file}({pattern.section})"
        return f"write `KEEP({written})` at {pattern.place.path}:{pattern.place.line}"
    if is_flagless_common(catalogue, subject):
        return "give it an initialiser" + ("" if "used" in subject.marks else " and add `used`")
    if "used" not in subject.marks and used_binds_linker(catalogue, subject):
        return "add `used`"
    if "retain" not in subject.marks and can_retain(catalogue, subject):
        is_common = _is_common(record, subject)  # which has no section to carry the flag
        return "give it an initialiser and " * is_common + f"add {retain_marks(subject)}"
    if "retain" in subject.marks and compiler and compiler.retain_option:
        return f"compile with `{compiler.retain_option}`"
    enforce = f", or {ENFORCE}" if _can_enforce(catalogue, subject) else ""
    if subject.row != NO_ROW and catalogue.is_external(subject):
        option = undefined_option(record, record.symbol(subject.row))
        is_weak = record.definitions.binding[subject.row] == Binding.WEAK
        if is_weak and record.format == "coff" and not coff_rules.rules_of(record.linker).keeps_weak_roots:
            return f"remove `weak`, and link with {option}"
        return f"link with {option}{enforce}"
    if catalogue.own_script and catalogue.input_section(subject).name:
        return f"add `{keep_statement(catalogue, subject)}` to {catalogue.own_script}{enforce}"
    if record.format == "coff" and not record.options["is_mingw"]:
        add_used = "" if "used" in subject.marks else " and add `used`"
        return f"give it external linkage{add_used}{enforce}"
    return f"give it external linkage and link with {undefined_option(record, 'SYMBOL')}{enforce}"


def _can_enforce(catalogue: Catalogue, subject: Subject) -> bool:
    """On COFF with clang, --enforce also makes `used` bind the linker."""
    is_clang = subject.compiler is not None and subject.compiler.family == "clang"
    return "retain" in subject.marks or (
        "used" in subject.marks and is_clang and catalogue.record.format == "coff"
    )


def is_held(catalogue: Catalogue, subject: Subject) -> bool:
    """Whether scripts and garbage collection would leave it alone, once the linker has it."""
    record, marked = catalogue.record, subject.marked
    if discarding(catalogue, subject):
        return False
    if not record.options.get("gc_sections") or subject.runs_by_itself:
        return True
    if catalogue.name(subject).startswith(("-[", "+[")):  # an Objective-C class or category lists its methods
        return True
    if catalogue.has_section(subject):
        has_flag = catalogue.has(record.section_of(subject.row), Trait.RETAIN)
        is_retained = has_flag and knows_retain(record)
    else:
        is_retained = "retain" in subject.marks and can_retain(catalogue, subject)
    if is_retained or ("used" in subject.marks and used_binds_linker(catalogue, subject)):
        return True
    if record.format == "coff" and record.linker.name == "lld" and catalogue.has_section(subject):
        return not record.sections.flags[record.section_of(subject.row)] & SCN_LNK_COMDAT
    if marked and marked.section and record.format == "elf" and rules_of(record.linker).start_stop != "never":
        is_read = any(_may_be_read(catalogue, bound) for bound in bounds_of(marked.section))
        if is_read and not record.options.get("start_stop_gc"):
            return True
    return catalogue.script.keeping(catalogue.input_section(subject), record.linker.name) is not None


def _may_be_read(catalogue: Catalogue, bound: str) -> bool:
    """Of a bound that stayed undefined, it is not known whether the code that reads it is live."""
    record, row = catalogue.record, catalogue.winner_named(bound)
    if row == NO_ROW:
        return record.name_number(bound) is not None
    return record.nodes.cause[record.definitions.node[row]] != UNREACHED


def discarding(catalogue: Catalogue, subject: Subject) -> Pattern | None:
    pattern = catalogue.placing(subject) if catalogue.input_section(subject).name else None
    return pattern if pattern and pattern.discards else None


def way_past(discard: Pattern, catalogue: Catalogue, subject: Subject) -> str:
    path, line = discard.place
    if path == DEFAULT_PATH:
        return "give the section another name"
    return f"add `{keep_statement(catalogue, subject)}` to an output section above {path}:{line}"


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
