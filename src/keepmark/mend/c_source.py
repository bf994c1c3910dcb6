"""Finding, in C or C++ as its author wrote it, the place that an edit to a definition belongs.

The compiler saw the preprocessed text, and the edit must go into the original, often into a macro. Only forms
that can be recognised for sure are edited. Any other is left to a person.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

from keepmark.mend.text import DIRECTIVE, NotEditableError, Replacement, Text, past_brackets
from keepmark.model.fixes import Edit
from keepmark.query.declarations import outside_braces
from keepmark.query.sources import INCLUDE

WORD = re.compile(r"[A-Za-z_]\w*")
DEFINE = re.compile(r"\s*#\s*define\s+(\w+)(\([^)]*\))?")
ATTRIBUTES = re.compile(r"\b__attribute(?:__)?\s*(?=\()|(?=\[\[)")
MARK = re.compile(r"\b(?:__)?(used|retain|section|constructor|destructor|annotate)(?:__)?\b")
# These must stay ahead of an attribute in GNU's syntax.
LEADING = re.compile(
    r'(?:\s*(?:template\s*<[^;{]*?>(?!\s*[>,=])|extern\s*" *"|export\b|\[\[.*?\]\]))*\s*', re.DOTALL
)
LATER_DECLARATOR = re.compile(r",(?:[\s*&(]|\bconst\b|\bvolatile\b|__attribute__\s*\(\([^;]*?\)\))*$")
WHOLE_SECTION = re.compile(r'section_*\s*\(\s*"([^"]*)"\s*\)')
START_OF_SECTION = re.compile(r'section_*\s*\(\s*"([^"]*)"')
NOT_A_TYPE = re.compile(r"[=?+!|.]|->|\b(return|else|case|goto|new|delete|throw|do|typedef|sizeof)\b")


class Span(NamedTuple):
    source: Text
    start: int
    end: int

    @property
    def tokens(self) -> str:
        return self.source.tokens[self.start : self.end]

    def attribute_lists(self) -> Iterator["Span"]:
        tokens = self.source.tokens
        for found in ATTRIBUTES.finditer(tokens, self.start, self.end):
            yield Span(self.source, found.start(), past_brackets(tokens, found.end()))


class Macro(NamedTuple):
    body: Span
    has_parameters: bool


class Declaration(NamedTuple):
    head: Span  # from the start of the statement to its initialiser, its body or its end
    name: int  # the offset of the name, or -1 where a macro makes it

    @property
    def is_definition(self) -> bool:
        source, start, end = self.head
        if source.statements[end : end + 1] in ("{", "="):
            return True
        return not re.search(r"\bextern\b|\(", self.head.tokens) and start == source.start_of_line(start)


class Editor:
    def __init__(self, headers: Callable[[], Iterable[Text]]) -> None:
        """`headers` gives the project's files that a definition's macros may come from."""
        self._headers = headers

    def add_attribute(self, source: Text, edit: Edit) -> list[Replacement]:
        if own := _among_several(source, edit):
            return self._beside_marks(own, edit, ()) or [_after_declarator(own, edit)]
        if own := _after_its_type(source, edit):
            return self._beside_marks(own, edit, ()) or [_after_declarator(own, edit)]
        definition, *others = _definitions(source, edit)
        if others:
            raise NotEditableError(f"{source.path} has several definitions of `{edit.target}`")
        if beside_marks := self._beside_marks(definition.head, edit, ()):
            return beside_marks
        if definition.name < 0:
            raise NotEditableError(f"a macro that keepmark cannot edit defines `{edit.target}`")
        return [source.inserting(_attribute_start(definition), f"__attribute__(({edit.text})) ")]

    def add_extern_c(self, source: Text, edit: Edit) -> list[Replacement]:
        """Its first declaration decides a function's linkage, and a header may be shared with C."""
        for header in self._included_by(source)[1:]:
            if _declarations(header, edit.target):
                raise NotEditableError(f"{header.path} declares `{edit.target}` too")
        _spelt_out(source, edit)
        found = []
        for head in _at_file_scope(source, edit.target):
            replaced, linkage = len("extern ") * head.tokens.startswith("extern "), 'extern "C" '
            if source.path.endswith((".c", ".h")):  # Another build may compile it as C.
                lines = ["#ifdef __cplusplus", 'extern "C"', "#endif", ""]
                is_first = not source.text[source.start_of_line(head.start) : head.start].strip()
                linkage = source.line_end.join(lines if is_first else ["", *lines])
            found.append(source.replacing(head.start, head.start + replaced, linkage))
        return found

    def remove_specifier(self, source: Text, edit: Edit) -> list[Replacement]:
        _spelt_out(source, edit)
        word = rf"\b(?:__)?{edit.text}(?:__)?\b"
        forms = rf"__attribute__\s*\(\(\s*{word}\s*\)\)\s*|\[\[gnu::{word}\]\]\s*"
        forms += rf"|{word}\s*,\s*|,\s*{word}|{word}\s+"
        found = []
        for head in _at_file_scope(source, edit.target):
            if re.search(r"\binline\b", head.tokens):
                raise NotEditableError(f"`{edit.target}` is `inline`")
            found += [each.span() for each in re.compile(forms).finditer(source.tokens, head.start, head.end)]
        if not found:
            raise NotEditableError(f"`{edit.text}` is not written out on `{edit.target}`")
        return [source.replacing(*span, "") for span in found]

    def rename(self, source: Text, edit: Edit) -> list[Replacement]:
        """Nothing refers to it, so only its declarations hold the name."""
        _spelt_out(source, edit)
        if any(each.is_definition for each in _declarations(source, edit.text)):
            raise NotEditableError(f"{source.path} defines `{edit.text}` already")
        places = (each.name for each in _declarations(source, edit.target))
        return [source.replacing(each, each + len(edit.target), edit.text) for each in places]

    def replace(self, source: Text, edit: Edit) -> list[Replacement]:
        """The text may stand in the definition, or in a macro that the definition uses."""
        head = _statement_at(source, edit.line or 1)
        for span in (head, *(each.body for each in self._used_by(head))):
            text = span.source.text
            if text.count(edit.target, span.start, span.end) == 1:
                start = text.index(edit.target, span.start)
                return [span.source.replacing(start, start + len(edit.target), edit.text)]
        raise NotEditableError(f"{edit.target} is not written out at {source.path}:{edit.line}")

    def _included_by(self, source: Text) -> list[Text]:
        """The source, and then each of the project's files that it may include, going by their names."""
        found, headers = [source], list(self._headers())
        for each in found:
            names = {os.path.basename(name) for name in INCLUDE.findall(each.text)}
            found += [one for one in headers if os.path.basename(one.path) in names and one not in found]
        return found

    def _beside_marks(self, span: Span, edit: Edit, outer: tuple[str, ...]) -> list[Replacement]:
        """Add it where the marks are written. `outer` has the macros that lead to this span."""
        lists = [each for each in span.attribute_lists() if MARK.search(each.tokens)]
        uses = [
            each
            for each in WORD.finditer(span.source.tokens, span.start, span.end)
            if each[0] not in outer and self._marking(each[0])
        ]
        places = [*(each.start for each in lists), *(each.start() for each in uses)]
        if places and re.search(r"[;{]", span.source.tokens[min(places) : max(places)]):
            raise NotEditableError(
                f"the macro `{outer[-1] if outer else uses[0][0]}` marks several definitions"
            )
        if lists:
            return [_extended(lists[0], edit.text)]
        for use in sorted(uses, key=lambda each: "section" not in self._expansion(each[0])):
            macros = self._marking(use[0])
            # A macro such as `SECTION(name)` or `USED` serves other definitions too, so it stays as it is.
            is_general = macros[0].has_parameters or "section" not in self._expansion(use[0])
            if not is_general or not all(map(self._is_only_attributes, macros)):
                likeliest = self._in_force(macros, span.source, edit.section)
                ways = {tuple(self._beside_marks(each.body, edit, (*outer, use[0]))) for each in likeliest}
                if len(ways) == 1:
                    return list(*ways)
                if not all(map(self._is_only_attributes, macros)):
                    raise NotEditableError(f"nothing shows which `#define {use[0]}` this build used")
            return [span.source.inserting(use.start(), f"__attribute__(({edit.text})) ")]
        return []

    def _in_force(self, macros: list[Macro], user: Text, section: str | None) -> list[Macro]:
        """Those that best fit what the compiler saw. This build would not try an edit to another."""
        included = self._included_by(user) if len(macros) > 1 else []

        def fit(macro: Macro) -> tuple[bool, bool, int]:
            source, start, end = macro.body
            text, seen = source.text[start:end], section or ""
            is_possible = all(each == seen for each in WHOLE_SECTION.findall(text)) and all(
                seen.startswith(each) for each in START_OF_SECTION.findall(text)
            )
            shared = sum(len(each) for each in re.findall(r'"([^"]*)"', text) if each in seen)
            return is_possible, source in included, shared

        best = max(map(fit, macros))
        return [each for each in macros if fit(each) == best]

    def _marking(self, name: str) -> list[Macro]:
        """The definitions of a macro that lead to a mark. It may have one for each compiler."""

        def has_mark(macro: Macro) -> bool:
            bodies = (each.body for each in (macro, *self._used_by(macro.body)))
            return any(MARK.search(one.tokens) for body in bodies for one in body.attribute_lists())

        return list(filter(has_mark, self._macros.get(name, ())))

    def _expansion(self, name: str) -> str:
        macros = (one for each in self._macros[name] for one in (each, *self._used_by(each.body)))
        return " ".join(each.body.tokens for each in macros)

    def _is_only_attributes(self, macro: Macro) -> bool:
        rest = macro.body.tokens
        for each in macro.body.attribute_lists():
            rest = rest.replace(each.tokens, " ")
        words = WORD.findall(re.sub(r"\(.*?\)", " ", rest))
        inner = self._used_by(macro.body)
        return all(each in self._macros for each in words) and all(
            not re.search(r"[=;{]|\b(static|const|void|struct)\b", each.body.tokens) for each in inner
        )

    def _used_by(self, span: Span) -> list[Macro]:
        """The macros that it uses, and those that they use, nearest first."""
        names = list(dict.fromkeys(WORD.findall(span.tokens)))
        for name in names:
            for macro in self._macros.get(name, ()):
                names += (
                    each for each in dict.fromkeys(WORD.findall(macro.body.tokens)) if each not in names
                )
        return [macro for name in names for macro in self._macros.get(name, ())]

    @cached_property
    def _macros(self) -> dict[str, list[Macro]]:
        found = defaultdict(list)
        for source in self._headers():
            for directive in DIRECTIVE.finditer(source.tokens):
                if defined := DEFINE.match(source.tokens, *directive.span()):
                    found[defined[1]].append(
                        Macro(Span(source, defined.end(), directive.end()), bool(defined[2]))
                    )
        return dict(found)


def _extended(attributes: Span, attribute: str) -> Replacement:
    is_standard = attributes.tokens.startswith("[[")
    if is_standard and "using" not in attributes.tokens:
        attribute = re.sub(r"(^|, )", r"\1gnu::", attribute)
    closing = re.search(r"\s*[)\]]\s*[)\]]$", attributes.tokens)
    if not closing:
        raise NotEditableError(
            f"the attributes at {attributes.source.path} have a form that keepmark cannot edit"
        )
    return attributes.source.inserting(attributes.start + closing.start(), f", {attribute}")


def _among_several(source: Text, edit: Edit) -> Span | None:
    """From the name to its initialiser, if other names share the start of its declaration."""
    text, (start, end) = source.statements, source.line(edit.line) if edit.line else (0, 0)
    declared = [each.name for each in _declarations(source, edit.target) if each.is_definition or edit.line]
    found = []
    for each in re.finditer(rf"\b{re.escape(edit.target)}\b", text):
        if not (start <= each.start() < end if edit.line else each.start() in declared):
            continue
        before = text[text.rfind(";", 0, each.start()) + 1 : each.start()]
        later = LATER_DECLARATOR.search(before)
        is_later = later and before.count("(", 0, later.start()) == before.count(")", 0, later.start())
        stop = _next_outside_brackets(text, each.end(), ",;={")
        if each.start() in declared and not is_later:
            is_body = text[stop : stop + 1] == "{" and "(" in _bare(text[each.end() : stop])
            following = _next_outside_brackets(text, stop, ",;")
            is_first = not is_body and text[following : following + 1] == ","
            is_first &= text.count("<", stop, following) <= text.count(">", stop, following)
            return Span(source, each.start(), stop) if is_first else None
        found += [Span(source, each.start(), stop)] * bool(is_later)
    return found[0] if found else None


def _after_its_type(source: Text, edit: Edit) -> Span | None:
    """From the name to its initialiser, if the declaration defines its type too: `struct { ... } name`."""
    text, (start, end) = source.statements, source.line(edit.line) if edit.line else (0, 0)
    declarator = rf"\}}(?:[\s*]|\b(?:const|volatile)\b)*({re.escape(edit.target)})\b"
    found = [each.start(1) for each in re.finditer(declarator, text) if start <= each.start(1) < end]
    return Span(source, found[0], _next_outside_brackets(text, found[0], ",;={")) if len(found) == 1 else None


def _next_outside_brackets(text: str, start: int, stops: str) -> int:
    depth = 0
    for found in re.compile(r"[(\[{}\]),;=]").finditer(text, start):
        if not depth and found[0] in stops:
            return found.start()
        depth = max(0, depth + (found[0] in "([{") - (found[0] in ")]}"))
    return len(text)


def _after_declarator(own: Span, edit: Edit) -> Replacement:
    if re.match(r"\w+\s*\(", own.tokens):  # Those may be a constructor's arguments.
        raise NotEditableError(f"`{edit.target}` shares its declaration with another definition")
    return own.source.inserting(own.start + len(own.tokens.rstrip()), f" __attribute__(({edit.text}))")


def _attribute_start(declaration: Declaration) -> int:
    """The start of the name's line, or of the line before if the type stands there."""
    source, start, _ = declaration.head
    line = source.start_of_line(len(source.tokens[: declaration.name].rstrip("* \t\r\n")) - 1)
    leading = LEADING.match(source.tokens, max(start, line))
    return leading.end() if leading else start


def _head_around(source: Text, offset: int) -> Span:
    text = source.statements
    start = max(text.rfind(each, 0, offset) for each in ";{}") + 1
    # A macro on a line of its own, with no semicolon, is a statement too. A blank line then follows it.
    blanks = [each.end() for each in re.compile(r"\n[ \t\r]*\n").finditer(source.text, start, offset)]
    start = max([start, *blanks])
    start += len(text[start:offset]) - len(text[start:offset].lstrip())
    end = start
    while (found := re.compile(r"[(\[;{=]").search(text, end)) and found[0] in "([":
        end = past_brackets(text, found.start())
    return Span(source, start, found.start() if found else len(text))


def _statement_at(source: Text, line: int) -> Span:
    """The one statement that starts on a line, or passes through it."""
    start, end = source.line(line)
    text = source.statements[start:end]
    if uses := re.fullmatch(r"(\s*(\w+)\s*\([^;]*\)\s*);(?:\s*\2\s*\([^;]*\)\s*;)+\s*", text):
        return Span(source, start, start + uses.end(1))  # Each use of one macro leads to the same place.
    if re.search(r"[;}]\s*\w", re.sub(r"\{.*\}", "{}", text)):
        raise NotEditableError(f"{source.path}:{line} has several statements")
    head = _head_around(source, start + len(text) - len(text.lstrip()))
    is_lone_macro = re.fullmatch(r"\s*\w+\s*\(.*\)\s*", text) and not ATTRIBUTES.search(text)
    return Span(source, start, end) if is_lone_macro and not _is_continued(head, start) else head


def _is_continued(head: Span, line_start: int) -> bool:
    return head.start < line_start and not head.source.statements[head.start : line_start].rstrip().endswith(
        ")"
    )


def _declarations(source: Text, name: str) -> list[Declaration]:
    """The statements that declare the name in so many words. A use has no type before the name."""
    found = []
    for each in re.finditer(rf"\b{re.escape(name)}\b", source.statements):
        head = _head_around(source, each.start())
        before = source.statements[head.start : each.start()]
        is_in_declarator = before.count("(") == before.count(")") or re.search(r"\(\s*\*[\w\s*]*$", before)
        has_type = (
            WORD.search(before)
            and not NOT_A_TYPE.search(before)
            and not re.search(r"[,:)]\s*$", _bare(before))
        )
        if each.end() <= head.end and is_in_declarator and has_type:
            found.append(Declaration(head, each.start()))
    return found


def _at_file_scope(source: Text, name: str) -> list[Span]:
    """A function's local or a class's member of that name is another thing."""
    outer = outside_braces(source.statements)
    if found := [each.head for each in _declarations(source, name) if outer.startswith(name, each.name)]:
        return found
    raise NotEditableError(f"keepmark cannot find `{name}` outside the functions of {source.path}")


def _bare(before: str) -> str:
    """An attribute may stand between the type and the name, and so may a class."""
    return re.sub(r"__attribute__\s*\(\(.*\)\)\s*$|(\w+(<.*>)?::)+$|\b[A-Z_]+\([^()]*\)\s*$", "", before)


def _definitions(source: Text, edit: Edit) -> list[Declaration]:
    """Without a line there may be several, for different configurations."""
    found = _declarations(source, edit.target)
    if edit.line:
        start, end = source.line(edit.line)
        return [each for each in found if start <= each.name < end] or [
            Declaration(_statement_at(source, edit.line), -1)
        ]
    if definitions := [each for each in found if each.is_definition]:
        return definitions
    raise NotEditableError(f"keepmark cannot find the definition of `{edit.target}` in {source.path}")


def _spelt_out(source: Text, edit: Edit) -> None:
    if any(each.name < 0 for each in _definitions(source, edit)):
        raise NotEditableError(f"a macro defines `{edit.target}`")
