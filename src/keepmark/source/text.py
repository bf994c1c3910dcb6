"""A preprocessor's output: which parts are the user's own, and where each byte came from."""

import os
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from itertools import accumulate

FILE_CHANGE = re.compile(rb'\n# \d+ "([^\n]*)" [12]( 3)?')
RAW_STRING = re.compile(rb'R"[^\s"()\\]{0,16}\(')
# These are compiled on first use, which most files never reach.
LINE_MARKER = rb'\n# (\d+) "((?:[^"\\\n]++|\\.)*)"'
ESCAPE = rb"(?s)\\(?:([0-7]{1,3})|x([0-9a-fA-F]{1,2})|u([0-9a-fA-F]{4})|U(000[0-9a-fA-F]{5})|(.))"
# Turns all but the bytes of identifiers into spaces.
WORD_BYTES = bytes(n if n > 127 or chr(n).isalnum() or n in b"_$" else 32 for n in range(256))
BLOCK = 4096
NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t", b"r": b"\r"}


class Preprocessed:
    def __init__(self, output: bytes, system_headers: bool = False) -> None:
        self.text = output
        self.system_headers = system_headers

    @cached_property
    def own_spans(self) -> list[tuple[int, int]]:
        """The start and end of each stretch outside system headers."""
        if self.system_headers:
            return [(0, len(self.text))]
        # Only markers that change file count: GCC also flags what a system header's macro puts in any file.
        spans = []
        start: int | None = 0
        for change in self._changes:
            if change[2] and start is not None:
                spans.append((start, change.start()))
                start = None
            elif not change[2] and start is None:
                start = change.start()
        return spans if start is None else [*spans, (start, len(self.text))]

    @cached_property
    def own_files(self) -> list[str]:
        """The source and the headers whose marks count, as the compiler spells them."""
        first = re.match(LINE_MARKER, b"\n" + self.text[: self.text.find(b"\n") + 1])
        names = {change[1] for change in self._changes if self.system_headers or not change[2]}
        return [os.fsdecode(unescaped(name)) for name in sorted(names | {first[2]} if first else names)]

    @cached_property
    def _changes(self) -> list[re.Match[bytes]]:
        return list(FILE_CHANGE.finditer(self.text))

    def count_words(self, words: Iterable[str]) -> Counter[str]:
        """How often each of these identifiers stands outside system headers."""
        own = re.sub(rb"\n# \d[^\n]*", b"", b"\n".join([b"", *(self.text[a:b] for a, b in self.own_spans)]))
        if b"\\u" in own or b"\\U" in own:  # GCC's preprocessor writes `é` as `\U000000e9`
            own = re.sub(rb"\\[uU][0-9a-fA-F]+", lambda escape: unescaped(escape[0]), own)
        wanted = set(map(os.fsencode, words))
        return Counter(map(os.fsdecode, filter(wanted.__contains__, words_in(own))))

    def has_own_text(self, start: int, end: int) -> bool:
        """Whether any of this range lies outside system headers."""
        index = bisect_right(self.own_spans, (end, len(self.text) + 1)) - 1
        return index >= 0 and self.own_spans[index][1] > start

    @cached_property
    def _markers(self) -> list[re.Match[bytes]]:
        return list(re.finditer(LINE_MARKER, b"\n" + self.text))

    @cached_property
    def _lines_before_block(self) -> list[int]:
        blocks = range(0, len(self.text), BLOCK)
        return [0, *accumulate(self.text.count(b"\n", start, start + BLOCK) for start in blocks)]

    def _lines_before(self, offset: int) -> int:
        return self._lines_before_block[offset // BLOCK] + self.text.count(
            b"\n", offset - offset % BLOCK, offset
        )

    @cached_property
    def main_file(self) -> str:
        return self.place(0)[0]

    def place(self, offset: int) -> tuple[str, int]:
        """The file and line that the programmer wrote this byte on. The file is empty if no marker says."""
        index = bisect_right(self._markers, offset, key=re.Match.start) - 1
        lines_before = self._lines_before(offset)
        if index < 0:
            return "", lines_before + 1
        marker = self._markers[index]
        line = int(marker[1]) + lines_before - self._lines_before(marker.start()) - 1
        return os.fsdecode(unescaped(marker[2])).removeprefix("./"), line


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


def edited(text: bytes, edits: list[tuple[int, int, bytes]]) -> bytes:
    """`text` with each (start, end) replaced. The ranges must not overlap."""
    parts = []
    position = 0
    for start, end, replacement in sorted(edits):
        parts += [text[position:start], replacement]
        position = end
    return b"".join([*parts, text[position:]])
