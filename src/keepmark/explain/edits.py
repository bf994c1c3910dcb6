"""Edits to a definition or a linker script, in the language of the file that a person would change."""

import re
from collections import defaultdict
from enum import Enum, auto
from functools import lru_cache

from keepmark.link.script.model import Pattern
from keepmark.link.script.model import Place as ScriptLine
from keepmark.model.fixes import Action, Change, CompileOption, Edit, Hint, code_span
from keepmark.names import is_c_family
from keepmark.objects.traits import NO_ROW
from keepmark.query.declarations import declarations
from keepmark.query.sources import defines, specifiers
from keepmark.query.symtab import SymbolRef, Symtab, shown_path
from keepmark.record import codec

# An input section description, such as `EXCLUDE_FILE(a.o) SORT(*.o)(SORT(.a.*) .b)`, whose list nests three
# deep at most. Source: GNU ld's manual, "Input Section Basics".
DESCRIPTION = re.compile(
    r"""(?<![^\s{;(])(?!KEEP\b)
    (?:(?:INPUT_SECTION_FLAGS|EXCLUDE_FILE)\s*\([^()]*\)\s*)*
    (?:(?:SORT\w*|REVERSE)\s*\((?:[^()]|\([^()]*\))*\) | [^\s(){};]+)
    \s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)""",
    re.VERBOSE,
)


class Language(Enum):
    C = auto()  # or C++, or Objective-C
    RUST = auto()
    ASSEMBLY = auto()


def language_of(symtab: Symtab, sym: SymbolRef) -> Language:
    if symtab.record.files[sym.file].is_rustcs:
        return Language.RUST
    source = sym.unit.source if sym.unit else symtab.source_name(sym.row) or ""
    is_assembled = source.endswith((".s", ".S", ".sx", ".asm")) and not is_c_family(source)
    return Language.ASSEMBLY if is_assembled else Language.C


def edit_definition(symtab: Symtab, sym: SymbolRef, action: Action, text: str = "") -> Change:
    """Only a definition whose compile was watched has a file that is known for sure."""
    file, line = symtab.place(sym)
    section = sym.marked.section if sym.marked else None
    edit = Edit(action, file or "", line, symtab.name(sym).rpartition("::")[2], text, section)
    is_editable = file and sym.unit and language_of(symtab, sym) is Language.C
    return edit if is_editable else Hint(edit.clause)


def add_attribute(symtab: Symtab, sym: SymbolRef, attribute: str) -> Change:
    """`attribute` is as C spells it, such as `used, retain`."""
    language = language_of(symtab, sym)
    if language is Language.RUST:
        needed = "no_mangle" if symtab.is_function(sym) else "used"
        return Hint(f"add `#[{'inline(never)' if attribute == 'noinline' else needed}]`")
    if language is Language.C or sym.row == NO_ROW:
        return edit_definition(symtab, sym, Action.ADD_ATTRIBUTE, attribute)
    symbol, (file, _) = symtab.record.symbol(sym.row), symtab.place(sym)
    if symtab.record.format == "macho":
        directive = f".no_dead_strip {symbol}"
        is_editable = file and sym.unit
        return (
            Edit(Action.APPEND, file or "", None, "", directive)
            if is_editable
            else Hint(f"add `{directive}`")
        )
    if symtab.record.format == "coff":
        return Hint(f"write `/INCLUDE:{symbol}` in a `.drectve` section")
    return Hint('add `R` to the flags of its `.section`, as in `"aR"`')


def make_external(symtab: Symtab, sym: SymbolRef) -> Change:
    language = language_of(symtab, sym)
    if language is not Language.C:
        return Hint("add `#[no_mangle]`" if language is Language.RUST else "declare it `.globl`")
    name, (file, _) = symtab.name(sym), symtab.place(sym)
    if "(anonymous namespace)" in name:
        return Hint("move it out of the unnamed namespace")
    if any("inline" in each.specifiers for each in declarations(file or "", name.rpartition("::")[2])):
        return Hint("remove `static` and `inline`")
    is_cxx = sym.row != NO_ROW and symtab.without_prefix(symtab.record.symbol(sym.row)).startswith("_Z")
    if is_cxx and not symtab.is_function(sym):  # There a constant is private with no `static`.
        words = next(iter(specifiers(file or "", name.rpartition("::")[2]).values()), None)
        if words is None:
            return Hint("declare it `extern`, and not `static`")
        if "constexpr" in words or "const" in " ".join(words).rpartition("*")[2].split():
            advice = "write `extern` in place of `static`" if "static" in words else "add `extern`"
            return Hint(f"{advice}, since C++ makes a constant private without that")
    return edit_definition(symtab, sym, Action.REMOVE_SPECIFIER, "static")


def defining_header(symtab: Symtab, rivals: list[SymbolRef]) -> str | None:
    """The one file of the build that spells out a definition, if none of these was compiled from it."""
    record, name = symtab.record, symtab.name(rivals[0]).rpartition("::")[2]
    inputs, files = record.part(codec.INPUTS), {each.file for each in rivals}
    units = [(file, unit) for file, unit, _ in record.compiled]
    if not inputs or not files <= {file for file, _ in units}:
        return None
    mains = {shown_path(unit.source, unit.directory) for _, unit in units}
    found = [each.path for each in inputs.files if each.is_text and defines(each.path, name)]
    header = shown_path(found[0], record.directory) if len(found) == 1 else None
    return None if header in mains else header


def compile_with(symtab: Symtab, sym: SymbolRef, *words: str) -> Change:
    if sym.unit:
        return CompileOption(sym.unit.source, words)
    return Hint(f"compile {symtab.record.files[sym.file].label} with {code_span(' '.join(words))}")


def edit_script(symtab: Symtab, action: Action, place: ScriptLine, target: str, text: str) -> Edit:
    return Edit(action, *symtab.script_line(place), target, text)


def as_written(symtab: Symtab, pattern: Pattern) -> str | None:
    """The input section description that a pattern comes from, whole, if it stands on one line."""
    text = next((each.text for each in symtab.record.scripts if each.path == pattern.place.path), "")
    wildcard = re.compile(rf"[\s(,]{re.escape(pattern.section)}[\s),]")
    found = [each for each in _descriptions(text).get(pattern.place.line, ()) if wildcard.search(each)]
    file = re.compile(rf"(?<![^\s()]){re.escape(pattern.file)}[\s)]*\(")
    return next(filter(file.search, found), next(iter(found), None))


@lru_cache(maxsize=8)
def _descriptions(script: str) -> dict[int, list[str]]:
    """By line. The whole script is searched, since a part of a longer one would pass for a description."""
    code = re.sub(r"(?s)/\*.*?\*/", lambda comment: re.sub(r"[^\n]", " ", comment[0]), script)
    found = defaultdict(list)
    for each in DESCRIPTION.finditer(code):
        if "\n" not in each[0]:
            found[code.count("\n", 0, each.start()) + 1].append(each[0])
    return found


def script_text(symtab: Symtab, path: str, line: int) -> str:
    text = next((each.text for each in symtab.record.scripts if each.path == path), "")
    return "".join(text.split("\n")[line - 1 : line])


def taking_first(symtab: Symtab, pattern: Pattern, rule: str) -> Change:
    """Put a rule before the one that a pattern belongs to."""
    text = as_written(symtab, pattern)
    whole = text and re.search(rf"(KEEP\s*\(\s*)?{re.escape(text)}", script_text(symtab, *pattern.place))
    if not whole:
        return Hint(f"add `{rule}` before the rule for `{pattern.section}`")
    written = whole[0] + ")" * (bool(whole[1]) and whole.string.startswith(")", whole.end()))
    return edit_script(symtab, Action.REPLACE, pattern.place, written, f"{rule} {written}")
