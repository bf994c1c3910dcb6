"""Names and paths, handled alike on Linux, macOS and Windows."""

import os


def as_text(name: bytes) -> str:
    """A name from an image, a record or a map. On Windows `os.fsdecode` refuses bytes that are not UTF-8."""
    return name.decode(errors="surrogateescape")


def as_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def with_slashes(path: str) -> str:
    return path.replace(os.sep, "/")


def normal_path(path: str) -> str:
    return with_slashes(os.path.normpath(path))


def relative_path(path: str, start: str) -> str:
    """A path on another of Windows' drives stays whole."""
    try:
        return with_slashes(os.path.relpath(path, start))
    except ValueError:
        return with_slashes(path)
