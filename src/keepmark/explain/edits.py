"""Edits to a definition or a linker script, in the language of the file that a person would change."""

import re
from enum import Enum, auto

from keepmark.link.script.model import Pattern
from keepmark.link.script.model import Place as ScriptLine
from keepmark.model.fixes import Action, Change, CompileOption, Edit, Hint, code_span
from keepmark.names import is_c_family
from keepmark.objects.traits import NO_ROW
from keepmark.query.catalogue import Catalogue, Subject, shown_path

# An input section description, such as `*crt0.o(SORT(.a.*) .b)`. It nests three deep at most.
DESCRIPTION = re.compile(r"(?<![^\s{;(])(?!KEEP\b)[^\s(){};]+\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")


class Language(Enum):
    C = auto()  # or C++, or Objective-C
    RUST = auto()
    ASSEMBLY = auto()


def language_of(catalogue: Catalogue, subject: Subject) -> Language:
    if catalogue.record.files[subject.file].is_rustcs:
        return Language.RUST
    source = subject.unit.source if subject.unit else catalogue.source_name(subject.row) or ""
    is_assembled = source.endswith((".s", ".S", ".sx", ".asm")) and not is_c_family(source)
    return Language.ASSEMBLY if is_assembled else Language.C


def edit_definition(catalogue: Catalogue, subject: Subject, action: Action, text: str = "") -> Change:
    """Only a definition whose compile was watched has a file that is known for sure."""
    file, line = catalogue.place(subject)
    edit = Edit(action, file or "", line, catalogue.name(subject).rpartition("::")[2], text)
    is_editable = file and subject.unit and language_of(catalogue, subject) is Language.C
    return edit if is_editable else Hint(edit.clause)


def add_attribute(catalogue: Catalogue, subject: Subject, attribute: str) -> Change:
    """`attribute` is as C spells it, such as `used, retain`."""
    language = language_of(catalogue, subject)
    if language is Language.RUST:
        needed = "no_mangle" if catalogue.is_function(subject) else "used"
        return Hint(f"add `#[{'inline(never)' if attribute == 'noinline' else needed}]`")
    if language is Language.C or subject.row == NO_ROW:
        return edit_definition(catalogue, subject, Action.ADD_ATTRIBUTE, attribute)
    symbol, (file, _) = catalogue.record.symbol(subject.row), catalogue.place(subject)
    if catalogue.record.format == "macho":
        directive = f".no_dead_strip {symbol}"
        is_editable = file and subject.unit
        return (
            Edit(Action.APPEND, file or "", None, "", directive)
            if is_editable
            else Hint(f"add `{directive}`")
        )
    if catalogue.record.format == "coff":
        return Hint(f"write `/INCLUDE:{symbol}` in a `.drectve` section")
    return Hint('add `R` to the flags of its `.section`, as in `"aR"`')


def make_external(catalogue: Catalogue, subject: Subject) -> Change:
    language = language_of(catalogue, subject)
    if language is Language.C:
        return edit_definition(catalogue, subject, Action.REMOVE_SPECIFIER, "static")
    return Hint("add `#[no_mangle]`" if language is Language.RUST else "declare it `.globl`")


def compile_with(catalogue: Catalogue, subject: Subject, *words: str) -> Change:
    if subject.unit:
        return CompileOption(subject.unit.source, words)
    return Hint(f"compile {catalogue.record.files[subject.file].label} with {code_span(' '.join(words))}")


def edit_script(catalogue: Catalogue, action: Action, place: ScriptLine, target: str, text: str) -> Edit:
    return Edit(action, shown_path(place.path, catalogue.record.directory), place.line, target, text)


def as_written(catalogue: Catalogue, pattern: Pattern) -> str | None:
    """The input section description that a pattern comes from, with its SORT and its other wildcards."""
    texts = (each.text for each in catalogue.record.scripts if each.path == pattern.place.path)
    line = "".join(next(texts, "").split("\n")[pattern.place.line - 1 : pattern.place.line])
    wildcard = re.compile(rf"[\s(,]{re.escape(pattern.section)}[\s),]")
    return next((each for each in DESCRIPTION.findall(line) if wildcard.search(each)), None)
