"""The linker options that an object carries in `.drectve`."""

import re
from collections.abc import Iterator

DIRECTIVE = re.compile(rb'(?<![^\s\0])[-/](\w+):((?:[^\s\0"]+|"[^"]*"?)*)')


def read_directives(text: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each option that has a value: its name in lower case, and the value."""
    text = text.removeprefix(b"\xef\xbb\xbf")
    # `"/include:a b"` means the same as `/include:"a b"`.
    for name, value in DIRECTIVE.findall(re.sub(rb'(?<![^\s\0])"([-/]\w+:)', rb'\1"', text)):
        yield name.lower(), value.replace(b'"', b"")
