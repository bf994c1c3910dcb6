"""Writing files so that a crash or a full disk never leaves half of one."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter

from keepmark.errors import KeepmarkError


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BufferedWriter]:
    """Open a file that takes the place of `path` only if the block ends without an error."""
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe cannot be swapped
        with open(path, "wb") as stream:
            yield stream
        return
    target = os.path.realpath(path) if os.path.islink(path) else os.fspath(path)
    partial = os.path.join(os.path.dirname(target), f".keepmark-{os.urandom(6).hex()}.partial")
    try:
        with open(partial, "xb") as stream:
            yield stream
        with suppress(FileNotFoundError):
            os.chmod(partial, os.stat(target).st_mode)
        os.replace(partial, target)
    except OSError as error:
        raise KeepmarkError(f"{os.fspath(path)}: cannot write: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            os.unlink(partial)
