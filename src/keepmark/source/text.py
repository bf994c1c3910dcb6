"""A preprocessor's output: which parts are the user's own, and where each byte came from."""

import os
import re
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Callable, Iterable
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple, TypeVar

# It starts with the rarer byte, which is what the search looks for.
FILE_CHANGE = re.compile(rb'#(?<=\n#) \d++ "([^\n]*)" [12]( 3)?')
RAW_STRING = re.compile(rb'R"[^\s"()\\]{0,16}\(')
# These are compiled on first use, which most files never reach.
LINE_MARKER = rb'\n# (\d+) "((?:[^"\\\n]++|\\.)*)"'
ESCAPE = rb"(?s)\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|U(000[0-9a-fA-F]{5})|(.))"
# What defines nothing that is emitted. With no `<` and no static member, a type instantiates nothing either.
IDLE_TEXT = rb"""(?x) [\s;}]++ | \#[^\n]*+
    | (?: namespace\b[\w\s:]*+ | extern\s*"C"\s* ) \{
    | (?: using | static_assert | typedef ) \b [^;{]*+ ;
    | (?: struct | class | union | enum ) \b [\w\s:,]*+ \{ (?: (?!static|__attr|\[\[) [^{}<] )* \} \s*+ ;
    | static \s+ inline \b [\w\s*&]*+ \( [^()]*+ \) \s*+ \{ (?: (?!static) [^{}<] )* \}
"""
# Turns all but the bytes of identifiers into spaces.
WORD_BYTES = bytes(n if n > 127 or chr(n).isalnum() or n in b"_$" else 32 for n in range(256))
MOST_KEPT = 8 << 20  # bytes of pieces; what is worked out from them takes about eight times that
FEW_WORDS = 40  # it is quicker to search for each of these than to count every word
NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t", b"r": b"\r"}


Edit = tuple[int, int, bytes]  # a start, an end, and what replaces the bytes between
Result = TypeVar("Result")


class Piece:
    """The text from one change of file to the next. A build's sources share most, so results are kept."""

    def __init__(self, text: bytes) -> None:
        self.text = text
        self._results: dict[object, Any] = {}

    def once(self, work: Callable[["Piece"], Result]) -> Result:
        if work not in self._results:
            self._results[work] = work(self)
        result: Result = self._results[work]
        return result


_pieces: dict[bytes, Piece] = {}
_pieces_size = 0


def piece_of(text: bytes) -> Piece:
    global _pieces_size
    if piece := _pieces.get(text):
        return piece
    _pieces_size += len(text)
    if _pieces_size > MOST_KEPT:
        _pieces.clear()
        _pieces_size = len(text)
    return _pieces.setdefault(text, Piece(text))


class Stretch(NamedTuple):
    start: int
    end: int
    is_own: bool  # outside system headers


class Preprocessed:
    def __init__(self, output: bytes, counts: Callable[[str], bool] = lambda _: False) -> None:
        """`counts` says whether the marks of a system header are followed as the project's own are."""
        self.text = output
        self._counts = counts
        self._pieces: dict[tuple[int, int], Piece] = {}

    @cached_property
    def stretches(self) -> list[Stretch]:
        """Where each piece lies."""
        # Only markers that change file count: GCC also flags what a system header's macro puts in any file.
        starts = [change.start() - 1 for change in self._changes]
        are_own = (not change[2] or change[1] in self._counted for change in self._changes)
        return list(map(Stretch, [0, *starts], [*starts, len(self.text)], [True, *are_own]))

    def piece(self, start: int, end: int) -> Piece:
        if (start, end) not in self._pieces:
            self._pieces[start, end] = piece_of(self.text[start:end])
        return self._pieces[start, end]

    @cached_property
    def own_pieces(self) -> list[tuple[int, Piece]]:
        """With the offset of each."""
        return [(start, self.piece(start, end)) for start, end, is_own in self.stretches if is_own]

    @cached_property
    def own_spans(self) -> list[tuple[int, int]]:
        """The start and end of each run of pieces outside system headers."""
        runs = (list(run) for is_own, run in groupby(self.stretches, lambda each: each.is_own) if is_own)
        return [(run[0].start, run[-1].end) for run in runs]

    @cached_property
    def own_files(self) -> list[str]:
        """The source and the headers whose marks count, as the compiler spells them."""
        first = re.match(LINE_MARKER, b"\n" + self.text[: self.text.find(b"\n") + 1])
        names = {change[1] for change in self._changes if not change[2]} | self._counted
        return [os.fsdecode(unescaped(name)) for name in sorted(names | {first[2]} if first else names)]

    @cached_property
    def headers(self) -> set[str]:
        """Every file that it includes, those of the system too."""
        return {os.fsdecode(unescaped(change[1])) for change in self._changes} - {self.main_file}

    @property
    def has_empty_source(self) -> bool:
        """Whether the source itself defines nothing, as when an `#ifdef` takes out all of its code."""
        steps = (1 if self.text[change.end(1) + 2] == ord("1") else -1 for change in self._changes)
        depths = accumulate(steps, initial=0)
        own = (each for each, depth in zip(self.stretches, depths, strict=True) if depth <= 0)
        pattern = re.compile(IDLE_TEXT)
        for position, end, _ in own:
            while idle := pattern.match(self.text, position, end):
                position = idle.end()
            if position < end:
                return False
        return True

    @cached_property
    def _counted(self) -> set[bytes]:
        """The system headers whose marks are followed."""
        names = {change[1] for change in self._changes if change[2]}
        return {name for name in names if self._counts(os.fsdecode(unescaped(name)))}

    @cached_property
    def _changes(self) -> list[re.Match[bytes]]:
        return list(FILE_CHANGE.finditer(self.text))

    def count_words(self, words: Iterable[str]) -> Counter[str]:
        """How often each of these identifiers stands outside system headers."""
        wanted, found = set(map(os.fsencode, words)), Counter[str]()
        for piece in self._own_pieces_with(wanted):
            counts = piece.once(_word_counts)
            for word in counts.keys() & wanted:
                found[os.fsdecode(word)] += counts[word]
        return found

    def _own_pieces_with(self, words: set[bytes]) -> list[Piece]:
        """Those that may hold one of the words."""
        if len(words) > FEW_WORDS or not all(word.isascii() for word in words):
            return [piece for _, piece in self.own_pieces]
        starts, found = [stretch.start for stretch in self.stretches], set()
        for word in words:
            position = 0
            while (position := self.text.find(word, position)) >= 0:
                found.add(stretch := self.stretches[bisect_right(starts, position) - 1])
                position = stretch.end
        return [self.piece(start, end) for start, end, is_own in found if is_own]

    def has_own_text(self, start: int, end: int) -> bool:
        """Whether any of this range lies outside system headers."""
        index = bisect_right(self.own_spans, (end, len(self.text) + 1)) - 1
        return index >= 0 and self.own_spans[index][1] > start

    @cached_property
    def main_file(self) -> str:
        return self.place(0)[0]

    def place(self, offset: int) -> tuple[str, int]:
        """The file and line that the programmer wrote this byte on. The file is empty if no marker says."""
        start, end, _ = self.stretches[bisect_right(self.stretches, offset, key=lambda each: each.start) - 1]
        markers, line_ends = self.piece(start, end).once(_lines)
        index = bisect_right(markers, offset - start, key=re.Match.start) - 1
        lines_before = bisect_left(line_ends, offset - start)
        if index < 0:
            return "", lines_before + 1
        marker = markers[index]
        line = int(marker[1]) + lines_before - bisect_left(line_ends, marker.start()) - 1
        return os.fsdecode(unescaped(marker[2])).removeprefix("./"), line


def _lines(piece: Piece) -> tuple[list[re.Match[bytes]], list[int]]:
    markers = list(re.finditer(LINE_MARKER, b"\n" + piece.text))
    return markers, [end.start() for end in re.finditer(b"\n", piece.text)]


def _word_counts(piece: Piece) -> Counter[bytes]:
    text = re.sub(rb"\n# \d[^\n]*", b"", b"\n" + piece.text)
    if b"\\u" in text or b"\\U" in text:  # GCC's preprocessor writes `é` as `\U000000e9`
        text = re.sub(rb"\\[uU][0-9a-fA-F]+", lambda escape: unescaped(escape[0]), text)
    return Counter(words_in(text))


def words_in(text: bytes) -> list[bytes]:
    return text.translate(WORD_BYTES).split()


def unescaped(literal: bytes) -> bytes:
    """The bytes that the inside of a C string literal, or an identifier, stands for."""
    return re.sub(ESCAPE, _escaped_bytes, literal) if b"\\" in literal else literal


def _escaped_bytes(escape: re.Match[bytes]) -> bytes:
    octal, hexadecimal, short, long, other = escape.groups()
    if other is not None:
        return NAMED_ESCAPES.get(other, other)
    if short or long:
        return chr(int(short or long, 16)).encode(errors="replace")
    return bytes([int(octal, 8) % 256 if octal else int(hexadecimal, 16)])


def edited(text: bytes, edits: list[Edit]) -> bytes:
    """`text` with each (start, end) replaced. The ranges must not overlap."""
    parts = []
    position = 0
    for start, end, replacement in sorted(edits):
        parts += [text[position:start], replacement]
        position = end
    return b"".join([*parts, text[position:]])
