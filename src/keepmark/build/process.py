"""Running the user's command as if keepmark were not there, and saying when keepmark itself fails."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import NamedTuple

from keepmark.errors import KeepmarkError

STEP_VARIABLE = "KEEPMARK_STEP"  # set for all that a watched step starts, so that nothing is watched twice
BUILD_VARIABLE = "KEEPMARK_BUILD"  # the private folder of a whole build

FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
ENDING_SIGNALS = (*FROM_TERMINAL, signal.SIGTERM, signal.SIGHUP)
EXIT_CANNOT_RUN = 126
EXIT_NOT_FOUND = 127

_warned = False


class Ended(BaseException):
    """A signal asked keepmark to stop."""

    def __init__(self, number: int) -> None:
        self.number = number


class Outcome(NamedTuple):
    status: int  # the negated signal, if one ended the command
    stdout: bytes | None = None
    stderr: bytes | None = None


def user_environment() -> dict[str, str]:
    """The environment as we were given it. Python makes the C locale UTF-8, which changes GCC's quotes."""
    environment = dict(os.environ)
    if environment.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
        with suppress(OSError), open("/proc/self/environ", "rb") as stream:
            given = [entry for entry in stream.read().split(b"\0") if entry.startswith(b"LC_CTYPE=")]
            del environment["LC_CTYPE"]
            environment.update(("LC_CTYPE", os.fsdecode(entry.partition(b"=")[2])) for entry in given)
    return environment


def run_as_user(
    argv: Sequence[str],
    environment: Mapping[str, str] | None = None,
    stdin: bytes | None = None,
    capture_stdout: bool = False,
    capture_stderr: bool = False,
) -> Outcome:
    """Run a command with our streams and descriptors, such as make's job server. Signals reach it."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []  # signals that came while the child was starting

    def forward(number: int, _: FrameType | None) -> None:
        if child is None:
            early.append(number)
        elif not (number in FROM_TERMINAL and _is_in_foreground()):  # the terminal tells the child itself
            child.send_signal(number)

    with _handling(forward):
        try:
            child = subprocess.Popen(
                argv,
                env=user_environment() if environment is None else environment,
                stdin=None if stdin is None else subprocess.PIPE,
                stdout=subprocess.PIPE if capture_stdout else None,
                stderr=subprocess.PIPE if capture_stderr else None,
                close_fds=False,
            )
        except OSError as error:
            print(f"keepmark: error: cannot run {argv[0]}: {error.strerror}", file=sys.stderr)
            return Outcome(EXIT_NOT_FOUND if isinstance(error, FileNotFoundError) else EXIT_CANNOT_RUN)
        for number in early:
            child.send_signal(number)
        stdout, stderr = child.communicate(stdin)
    return Outcome(child.returncode, stdout, stderr)


@contextmanager
def ending_cleanly() -> Iterator[None]:
    """Within the block a signal raises `Ended`, so that private files are removed."""

    def end(number: int, _: FrameType | None) -> None:
        raise Ended(number)

    with _handling(end):
        yield


@contextmanager
def _handling(handler: "signal._HANDLER") -> Iterator[None]:
    heeded = [number for number in ENDING_SIGNALS if signal.getsignal(number) is not signal.SIG_IGN]
    previous = {number: signal.signal(number, handler) for number in heeded}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


def _is_in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def exit_status(status: int) -> int:
    """The status to exit with. If a signal ended the command it ends us too: make and shells look at that."""
    if status >= 0:
        return status
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would replace the command's
    with suppress(OSError):
        signal.signal(-status, signal.SIG_DFL)
    os.kill(os.getpid(), -status)
    return 128 - status


@contextmanager
def harmless(subject: str) -> Iterator[None]:
    """Whatever goes wrong within the block costs one warning, and the build goes on."""
    try:
        yield
    except Exception as error:
        warn_once(describe_failure(subject, error))


def describe_failure(subject: str, error: Exception) -> str:
    if isinstance(error, KeepmarkError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename or subject}: {error.strerror or error}"
    return f"{subject}: internal error: {error!r}"


def warn_once(message: str) -> None:
    """Warn, unless this process or another step of the same build already has."""
    global _warned
    if _warned:
        return
    _warned = True
    if build := os.environ.get(BUILD_VARIABLE):
        try:
            os.mkdir(os.path.join(build, "warned"))
        except FileExistsError:
            return
        except OSError:
            pass
    with suppress(OSError):
        print(f"keepmark: warning: {message}", file=sys.stderr)
