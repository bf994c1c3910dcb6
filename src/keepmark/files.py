"""Reading a file that a user names, and writing one so that a crash or a full disk never leaves half."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedWriter

from keepmark.errors import KeepmarkError

MIB = 1 << 20


def require_limited(path: str | os.PathLike[str], what: str, limit: int) -> None:
    """Refuse a file that is too large to be `what`, and a pipe or device, which may never end."""
    status = os.stat(path)
    if not stat.S_ISREG(status.st_mode):
        raise KeepmarkError(f"{os.fspath(path)}: {what} must be a regular file")
    if status.st_size > limit:
        size = f"{status.st_size:,} bytes"
        raise KeepmarkError(
            f"{os.fspath(path)}: {what} may have at most {limit // MIB} MiB, and this has {size}"
        )


def read_limited(path: str | os.PathLike[str], what: str, limit: int) -> bytes:
    require_limited(path, what, limit)
    with open(path, "rb") as stream:
        return stream.read()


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
            old = os.stat(target)
            with suppress(PermissionError, AttributeError):  # Only root may, and Windows has no owners.
                os.chown(partial, old.st_uid, old.st_gid)
            os.chmod(partial, old.st_mode)
        os.replace(partial, target)
    except OSError as error:
        raise KeepmarkError(f"{os.fspath(path)}: cannot write: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            os.unlink(partial)
