"""Cutting a C file down to what its marks depend on, since parsing it whole costs most of a compile.

The file is split into its declarations by their brackets alone. Those that hold a mark stay, and so does
whatever may declare a name that they use. Bodies that hold no mark are emptied.
"""

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from operator import attrgetter, itemgetter
from typing import NamedTuple

from keepmark.source.sites import COPY, Site, Syntax
from keepmark.source.text import RAW_STRING, Edit, Piece, Preprocessed, piece_of, words_in

# These act on declarations that they do not stand in.
DISTANT_PRAGMA = re.compile(rb"\n#\s*pragma\s+(?:clang\s+attribute|redefine_extname|weak)")
DIRECTIVE = re.compile(rb"\n#[^\n]*")
NOT_CODE = re.compile(rb"""\n#[^\n]*|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'[^'\\\n]*(?:\\.[^'\\\n]*)*'""")
HIDES_STRUCTURE = tuple(map(re.compile, (rb"/[*/]", rb"%(?<=<%)", rb"\\")))
STRUCTURE = re.compile(rb"[{;]")

DEEPEST_BRACKETS = 8
ROUND = rb"\((?:[^()]++|" * (DEEPEST_BRACKETS - 1) + rb"\([^()]*\)" + rb")*\)" * (DEEPEST_BRACKETS - 1)
DECORATION = re.compile(rb"(?:__attribute__|__attribute|__asm__|__asm|__declspec|_Alignas)\s*" + ROUND)
# `T (*p)`, `T (x)` and `T (x[2])` declare what is within the brackets.
FUNCTION = re.compile(rb"[\w\s*]*[\s*](\w+)\s*(?!\(\s*(?:[*(^]|(?!void\b)\w+\s*[)(\[]))%s\s*" % ROUND)
EXTERN = re.compile(rb"\s*extern\s[\w\s*]*[\s*](?<!struct )(?<!union )(?<!enum )(\w+)\s*(?:\[[^\]]*\]\s*)*;")
TAG_ALONE = re.compile(rb"\s*(?:struct|union)\s+\w+\s*\0?\s*;")
BODY = re.compile(rb"(?:[)\]]|^)\s*\{")
TYPE_OF = re.compile(rb"typeof_*\s*" + ROUND)
# With these a declaration is of a type, has another name in the object, or has an attribute on a tag.
NOT_MERE = re.compile(rb"typedef|asm|(?:struct|union|enum)\s*__attr")
BRACES = re.compile(rb"\{[^{}]*\}")
DECLARATOR = re.compile(rb"(?<![\w$\x80-\xff])([\w$\x80-\xff]++)\s*(?=[;,=()\[:\0]|asm\b)")
TAG = re.compile(rb"(?:struct|union|enum)\s+([\w$\x80-\xff]+)\s*[{:]")
ENUMERATORS = re.compile(rb"enum\b[^{;]*\{([^}]*)")
POINTER = re.compile(rb"\b((?:struct|union)\s+\w+)\s*(?=\*)")
KEYWORDS = frozenset(
    b"""void char short int long float double signed unsigned _Bool const volatile struct union enum
    sizeof typeof __typeof __typeof__ _Alignof __alignof__ alignas _Atomic _Static_assert asm""".split()
)
MOST_HEADS = 1 << 15

Span = tuple[int, int]


class Declaration:
    """One at file scope. Offsets count from the start of its piece."""

    def __init__(self, code: bytes, start: int, body: int, end: int) -> None:
        self._code, self.start, self.end = code, start, end
        self.body = body  # where a function's begins; else `end`

    def spans(self, with_body: bool) -> list[Span]:
        is_whole = with_body or self.body == self.end
        return (
            [(self.start, self.end)] if is_whole else [(self.start, self.body + 1), (self.end - 1, self.end)]
        )

    @cached_property
    def merely_declares(self) -> bytes | None:
        """The name, if this is plainly the prototype of one function or the `extern` of one variable."""
        code = self._code[self.start : self.end]
        if b"{" in code or NOT_MERE.search(code):
            return None
        variable = EXTERN.fullmatch(b" ".join(TYPE_OF.sub(b" T ", DECORATION.sub(b" ", code)).split()))
        return variable[1] if variable else _function_name(code[:-1])

    @cached_property
    def may_define(self) -> bool:
        """Whether it may define a function or a variable."""
        code = self._code[self.start : self.end]
        return not (self.merely_declares or TAG_ALONE.fullmatch(_without_braces(DECORATION.sub(b" ", code))))

    @property
    def hides_body(self) -> bool:
        """Whether it may hold a function of a shape that we do not know."""
        return self.body == self.end and BODY.search(self._code[self.start : self.end]) is not None

    def is_outermost(self, attribute: int) -> bool:
        """Whether only its own two brackets enclose the attribute at this offset."""
        return (
            self._code.count(b"(", self.start, attribute) - self._code.count(b")", self.start, attribute) == 2
        )

    @cached_property
    def uses(self) -> "Uses":
        return _uses(self._code[self.start : self.body])

    @property
    def uses_with_body(self) -> "Uses":
        return _uses(self._code[self.start : self.end])


class Uses(NamedTuple):
    names: set[bytes]
    pointed_at: set[bytes]  # such as `struct s`, where a pointer to it is all that is declared


class Scan(NamedTuple):
    declarations: list[Declaration]
    by_name: dict[bytes, list[Declaration]]  # those that may declare it


class Shape(NamedTuple):
    code: bytes | None  # without literals and directives; None if something in it hides its structure
    depth: int  # how many more braces it opens than closes
    ending: bytes


def outline(
    source: Preprocessed, marks: Sequence[int], wanted: set[bytes], is_deep: bool
) -> list[Edit] | None:
    """The edits that leave the outline, or None if the text is not plain enough to be sure of its structure.

    `marks` are ascending offsets, and whatever has a `wanted` name stays too. Only a deep outline has the
    definitions of structures that are reached through pointers.
    """
    scans = _scans(source)
    if scans is None:
        return None
    kept: dict[tuple[int, Declaration], bool] = {}  # whether with its body
    names, pointed_at = set(wanted), set()
    pending = list(_marked(scans, marks))
    sought: set[bytes] = set()
    while pending:
        for base, declaration, with_body in pending:
            if (base, declaration) not in kept:
                kept[base, declaration] = with_body
                uses = declaration.uses_with_body if with_body else declaration.uses
                names |= uses.names
                pointed_at |= uses.pointed_at
        names.update(tag.split()[1] for tag in (pointed_at if is_deep else ()))
        new, sought = names - sought, set(names)
        pending = [
            (base, declaration, False)
            for base, scan in scans
            for name in scan.by_name.keys() & new
            for declaration in scan.by_name[name]
        ]
    spans = (
        (base + a, base + b) for (base, each), with_body in kept.items() for a, b in each.spans(with_body)
    )
    # A tag that is first seen among parameters would be another type in each prototype.
    return [(0, 0, b"".join(tag + b";" for tag in sorted(pointed_at))), *_all_but(source.text, sorted(spans))]


def without_idle(source: Preprocessed, sites: Sequence[Site], emitted: set[bytes]) -> list[Site]:
    """Leave out each `section` on what this file only declares. A kernel's headers have hundreds."""
    copied = {site.text for site in sites if site.mark == COPY}
    sections = [site for site in sites if site.mark == "section" and site.syntax is Syntax.GNU]
    scans = (_scans(source) if sections else None) or []
    names: dict[Site, bytes] = {}
    for site in sections if scans else ():
        base, scan = scans[bisect_right(scans, site.start, key=itemgetter(0)) - 1]
        offset = site.start - base
        declaration = scan.declarations[bisect_right(scan.declarations, offset, key=attrgetter("start")) - 1]
        if (name := declaration.merely_declares) and declaration.is_outermost(offset):
            names[site] = name
    idle = set(names.values()) - emitted - {os.fsencode(name) for name in copied if name}
    for _, scan in scans if idle else ():
        idle -= {
            name for name in scan.by_name.keys() & idle for each in scan.by_name[name] if each.may_define
        }
    return [site for site in sites if names.get(site) not in idle]


def may_be_in_bodies(source: Preprocessed, marks: Sequence[int]) -> bool:
    """False if all these ascending offsets are sure to lie outside functions."""
    scans = _scans(source)
    return scans is None or any(
        is_in_body or each.hides_body for _, each, is_in_body in _marked(scans, marks)
    )


def _marked(scans: list[tuple[int, Scan]], marks: Sequence[int]) -> Iterator[tuple[int, Declaration, bool]]:
    def has_mark(start: int, end: int) -> bool:
        return bisect_left(marks, start) < bisect_left(marks, end)

    for base, (declarations, _) in scans:
        for each in declarations if has_mark(base, base + declarations[-1].end) else ():
            if has_mark(base + each.start, base + each.end):
                yield base, each, has_mark(base + each.body, base + each.end)


def _all_but(text: bytes, spans: list[Span]) -> Iterator[Edit]:
    position = 0
    for start, end in spans:
        yield from [(position, start, b" ")] * (position < start)
        yield from ((*directive.span(), b" ") for directive in DIRECTIVE.finditer(text, start, end))
        position = end
    yield position, len(text), b""


@lru_cache(maxsize=1)
def _scans(source: Preprocessed) -> list[tuple[int, Scan]] | None:
    """With the offset of each. Pieces are joined where a file is included within a declaration."""
    scans = []
    first, depth, ending = 0, 0, b""
    for start, end, _ in source.stretches:
        piece = source.piece(start, end)
        shape = piece.once(_shape)
        depth, ending = depth + shape.depth, shape.ending or ending
        if shape.code is None:
            return None
        if not depth and ending in b";}":
            if ending:
                scan = (piece if first == start else piece_of(source.text[first:end])).once(_scan)
                if scan is None:
                    return None
                scans.append((first, scan))
            first, ending = end, b""
    return scans if first == len(source.text) else None


def _shape(piece: Piece) -> Shape:
    code = NOT_CODE.sub(lambda found: b" " * len(found[0]), b"\n" + piece.text)[1:]
    is_odd = DISTANT_PRAGMA.search(piece.text) or RAW_STRING.search(piece.text)
    is_plain = not (is_odd or any(odd.search(code) for odd in HIDES_STRUCTURE))
    return Shape(code if is_plain else None, code.count(b"{") - code.count(b"}"), code.rstrip()[-1:])


def _scan(piece: Piece) -> Scan | None:
    code, scan = piece.once(_shape).code or b"", Scan([], {})
    start, position, body, function = 0, 0, 0, None
    while found := STRUCTURE.search(code, position):
        position = _past_braces(code, found.start()) if found[0] == b"{" else found.end()
        if found[0] == b"{" and not body:
            body, function = found.start(), _function_name(code[start : found.start()])
        if function or found[0] == b";":
            end = position
            scan.declarations.append(declaration := Declaration(code, start, body if function else end, end))
            function = function or (None if body else _function_name(code[start : end - 1]))
            for name in [function] if function else _declared_names(code[start:end]):
                scan.by_name.setdefault(name, []).append(declaration)
            start, body, function = end, 0, None
    if rest := code[start:].strip():  # a function of another shape, which takes in all that follows it
        if not _without_braces(rest).removesuffix(b"\0").rstrip().endswith(b")") and rest[:1] != b"{":
            return None
        scan.declarations.append(declaration := Declaration(code, start, len(code), len(code)))
        for name in _declared_names(rest):
            scan.by_name.setdefault(name, []).append(declaration)
    return scan


def _past_braces(code: bytes, start: int) -> int:
    """The end of the block that opens at `start`."""
    depth = 0
    while end := code.find(b"}", start) + 1:
        depth, start = depth + code.count(b"{", start, end) - 1, end
        if not depth:
            return end
    return len(code)


@lru_cache(maxsize=MOST_HEADS)  # `__COUNTER__` makes a header differ from file to file, but seldom its heads
def _function_name(head: bytes) -> bytes | None:
    """None unless it plainly declares one function, as `static struct s *name(int x)` does."""
    found = FUNCTION.fullmatch(DECORATION.sub(b" ", head)) if head.rstrip().endswith(b")") else None
    return found[1] if found and found[1] not in KEYWORDS else None


def _declared_names(code: bytes) -> set[bytes]:
    """All that it declares, and perhaps more."""
    code = DECORATION.sub(b" ", code)
    names = {*TAG.findall(code), *(name for listed in ENUMERATORS.findall(code) for name in words_in(listed))}
    return names.union(DECLARATOR.findall(_without_braces(code))) - KEYWORDS


def _without_braces(code: bytes) -> bytes:
    count = 1
    while count:
        code, count = BRACES.subn(b"\0", code)
    return code


def _uses(code: bytes) -> Uses:
    return Uses(set(words_in(POINTER.sub(b" ", code))), set(POINTER.findall(code)))
