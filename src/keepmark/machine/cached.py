"""What is slow to work out from machine code, kept in the cache by the digest of its image."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from enum import Enum
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

from xxhash import xxh3_128

from keepmark.errors import KeepmarkError
from keepmark.files import replacing
from keepmark.machine.trace import Trace
from keepmark.objects.contents import Contents
from keepmark.version import __version__

T = TypeVar("T")
_hints = cache(get_type_hints)


def digest(image: Contents, question: object = None) -> str:
    found = xxh3_128(f"{__version__} {question!r}".encode())
    found.update(image.data)
    return found.hexdigest()


def cached(kind: Any, entry: str, answer: Callable[[], T]) -> T:
    """`entry` is the file that caches the answer, and `kind` is its type."""
    with suppress(OSError, ValueError, TypeError), open(entry, "rb") as stream:  # It is missing or damaged.
        stored: T = _decoded(kind, json.load(stream))
        os.utime(entry)
        return stored
    found = answer()
    with suppress(OSError, KeepmarkError):  # A cache that cannot be written only costs time.
        os.makedirs(os.path.dirname(entry), exist_ok=True)
        with replacing(entry) as output:
            output.write(json.dumps(found).encode())
    return found


def trace_of(image: Contents, entry: str) -> Trace | None:
    """None for an architecture that is not run."""

    def run() -> Trace | None:
        from keepmark.machine.firmware import Firmware
        from keepmark.machine.run import run_from_reset  # with pypcode and numpy

        return run_from_reset(Firmware(image))

    return cached(Trace | None, entry, run)


def _decoded(kind: Any, value: Any) -> Any:
    """JSON has a list for each named tuple, and their annotations say how to read it."""
    origin, parts = get_origin(kind), get_args(kind)
    if len(parts) == 2 and (isinstance(kind, UnionType) or type(None) in parts):
        return None if value is None else _decoded(parts[0], value)
    if origin is list:
        return value if parts[0] is int else [_decoded(parts[0], each) for each in value]
    if origin is tuple:
        return tuple(value)
    if issubclass(kind, tuple):
        return kind(
            *(_decoded(field, each) for field, each in zip(_hints(kind).values(), value, strict=True))
        )
    return kind(value) if issubclass(kind, Enum) else value
