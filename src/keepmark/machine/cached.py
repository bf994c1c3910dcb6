"""Traces, kept in the cache by the digest of their image, since several commands ask for the same one."""

import json
import os
from contextlib import suppress
from enum import Enum
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

from xxhash import xxh3_128

from keepmark.errors import KeepmarkError
from keepmark.files import replacing
from keepmark.machine.trace import Trace
from keepmark.objects.contents import Contents
from keepmark.version import __version__


def digest(image: Contents) -> str:
    found = xxh3_128(__version__.encode())
    found.update(image.data)
    return found.hexdigest()


def trace_of(image: Contents, entry: str) -> Trace | None:
    """None for an architecture that is not run. `entry` is the file that caches it."""
    with suppress(OSError, ValueError, TypeError), open(entry, "rb") as stream:  # It is missing or damaged.
        stored: Trace = _decoded(Trace, json.load(stream))
        os.utime(entry)
        return stored
    from keepmark.machine.firmware import Firmware
    from keepmark.machine.run import run_from_reset  # with pypcode and numpy

    if trace := run_from_reset(Firmware(image)):
        with suppress(OSError, KeepmarkError):  # A cache that cannot be written only costs time.
            os.makedirs(os.path.dirname(entry), exist_ok=True)
            with replacing(entry) as output:
                output.write(json.dumps(trace).encode())
    return trace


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
        fields = get_type_hints(kind).values()
        return kind(*(_decoded(field, each) for field, each in zip(fields, value, strict=True)))
    return kind(value) if issubclass(kind, Enum) else value
