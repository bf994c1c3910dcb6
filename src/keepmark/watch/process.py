"""Running the user's command as if keepmark were not there, and saying when keepmark itself fails."""

import errno
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from types import FrameType
from typing import IO, NamedTuple, NoReturn
from warnings import catch_warnings

from keepmark.errors import KeepmarkError
from keepmark.record.cache import BUILD_VARIABLE
from keepmark.watch import journal
from keepmark.watch.signals import ignore_again, ignored_by_caller

STEP_VARIABLE = "KEEPMARK_STEP"  # set for all that a watched step starts, so that nothing is watched twice
ENDED_VARIABLE = "KEEPMARK_ENDED"  # the status of a step's command, if its worker died after that ran
THREADS_VARIABLE = "OPENBLAS_NUM_THREADS"
# AddressSanitizer stops a program unless the first library loaded has `libasan.so` in its path
# (AsanCheckDynamicRTPrereqs in asan_linux.cpp). It wants to replace malloc, which ours leaves alone.
LIBRARY_NAME = "keepmark-before-libasan.so"

if sys.platform == "win32":
    FROM_TERMINAL = ENDING_SIGNALS = (signal.SIGINT, signal.SIGBREAK)
else:
    FROM_TERMINAL = (signal.SIGINT, signal.SIGQUIT)
    ENDING_SIGNALS = (*FROM_TERMINAL, signal.SIGTERM, signal.SIGHUP)
    IGNORED_BY_PYTHON = (signal.SIGPIPE, signal.SIGXFSZ)
ROOM_FOR_EVIDENCE = 256 << 20  # bytes
EXIT_CANNOT_RUN = 126
EXIT_NOT_FOUND = 127

_warned = False
_delegate: Callable[[Sequence[str], bool, bool], "Outcome"] | None = None
_step: int | None = None


class Ended(BaseException):
    """A signal asked keepmark to stop."""

    def __init__(self, number: int) -> None:
        self.number = number


class Outcome(NamedTuple):
    status: int  # the negated signal, if one ended the command
    stdout: bytes | None = None
    stderr: bytes | None = None


def delegate(run: Callable[[Sequence[str], bool, bool], Outcome], step: int | None = None) -> None:
    """Begin a step whose command the process `step` runs. `run` is told whether to capture each stream."""
    global _delegate, _step, _warned
    _delegate, _step, _warned = run, step, False


def step_process() -> int:
    """The one that the build started for this step."""
    return _step or os.getpid()


def can_write_freely() -> bool:
    """Whether the user's command can write evidence to temporary files without failing or being cut short."""
    if sys.platform == "win32":
        return True
    import resource
    from tempfile import gettempdir

    if sys.platform == "linux":
        largest = resource.prlimit(step_process(), resource.RLIMIT_FSIZE)[0]
    else:
        largest = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    disk = os.statvfs(gettempdir())
    return largest == resource.RLIM_INFINITY and disk.f_bavail * disk.f_frsize >= ROOM_FOR_EVIDENCE


def is_worker() -> bool:
    """Whether a crash of this process is harmless, since the step then goes on without it."""
    return _delegate is not None and ENDED_VARIABLE not in os.environ


@contextmanager
def one_thread() -> Iterator[None]:
    """For importing numpy, whose idle threads would spin. The user's command must not inherit the setting."""
    is_ours = THREADS_VARIABLE not in os.environ
    os.environ.setdefault(THREADS_VARIABLE, "1")
    try:
        yield
    finally:
        if is_ours:
            del os.environ[THREADS_VARIABLE]


def user_environment() -> dict[str, str]:
    """The environment as we were given it. Python makes the C locale UTF-8, which changes GCC's quotes."""
    environment = dict(os.environ)
    if not is_worker() and environment.get("LC_CTYPE") in ("C.UTF-8", "C.utf8", "UTF-8"):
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
    if _delegate:
        return _delegate(argv, capture_stdout, capture_stderr)
    child = 0
    early: list[int] = []  # signals that came while the child was starting

    def forward(number: int, _: FrameType | None) -> None:
        if not child:
            early.append(number)
        elif not (number in FROM_TERMINAL and _is_in_foreground()):  # the terminal tells the child itself
            with suppress(ProcessLookupError):
                os.kill(child, number)

    given = user_environment() if environment is None else environment
    with _handling(forward):
        try:
            child, wait = _start(argv, given, stdin, capture_stdout, capture_stderr)
        except OSError as error:
            # Shells and make do run a script that has no `#!`.
            if error.errno == errno.ENOEXEC and os.name == "posix":
                in_shell = ["/bin/sh", "-c", 'exec "$0" "$@"', *argv]
                return run_as_user(in_shell, given, stdin, capture_stdout, capture_stderr)
            is_missing = error.errno == errno.ENOENT
            hint = "; for a shell's syntax, use `sh -c`" * (is_missing and bool({" ", "="} & set(argv[0])))
            print(f"keepmark: error: cannot run {argv[0]}: {error.strerror}{hint}", file=sys.stderr)
            return Outcome(EXIT_NOT_FOUND if is_missing else EXIT_CANNOT_RUN)
        for number in early:
            os.kill(child, number)
        return wait()


def _start(
    argv: Sequence[str], environment: Mapping[str, str], stdin: bytes | None, stdout: bool, stderr: bool
) -> tuple[int, Callable[[], Outcome]]:
    """The child's process ID, and a function that waits for it."""
    prepare = ignore_again if sys.platform != "win32" and ignored_by_caller() else None
    if stdin is None and not (stdout or stderr or prepare) and sys.platform != "win32":
        # Importing subprocess would take a tenth of the time that a compile may lose.
        pid = os.posix_spawnp(argv[0], [*argv], environment, setsigdef=IGNORED_BY_PYTHON)
        return pid, lambda: Outcome(_wait(pid))
    from subprocess import PIPE, Popen

    # GNU ld writes each line of a listing in several parts, and through a pipe each part would wake us.
    out, err = (_nameless_file() if is_captured else None for is_captured in (stdout, stderr))
    source = None if stdin is None else PIPE
    child = Popen(
        argv, env=environment, stdin=source, stdout=out, stderr=err, close_fds=False, preexec_fn=prepare
    )

    def wait() -> Outcome:
        child.communicate(stdin)
        return Outcome(child.returncode, *(None if each is None else _read_back(each) for each in (out, err)))

    return child.pid, wait


def _nameless_file() -> IO[bytes]:
    if hasattr(os, "memfd_create"):  # conda-forge's Pythons are built for a C library that lacks it
        return open(os.memfd_create("output"), "r+b")
    from tempfile import TemporaryFile

    return TemporaryFile()


def _read_back(stream: IO[bytes]) -> bytes:
    with stream:
        stream.seek(0)
        return stream.read()


def output_of(argv: Sequence[str], environment: Mapping[str, str]) -> bytes | None:
    """What a private command prints, at less cost than through subprocess and a pipe. None if that fails."""
    if not hasattr(os, "posix_spawnp"):
        return None
    with suppress(OSError), _nameless_file() as stream:
        unused = [(os.POSIX_SPAWN_OPEN, number, os.devnull, os.O_RDWR, 0) for number in (0, 2)]
        actions = [(os.POSIX_SPAWN_DUP2, stream.fileno(), 1), *unused]
        if _wait(os.posix_spawnp(argv[0], [*argv], environment, file_actions=actions)) == 0:
            stream.seek(0)
            return stream.read()
    return None


def _wait(pid: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@contextmanager
def ending_cleanly() -> Iterator[None]:
    """Within the block a signal raises `Ended`, so that private files are removed."""

    def end(number: int, _: FrameType | None) -> None:
        raise Ended(number)

    if sys.platform != "win32":
        ignored_by_caller()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if our parent ignores it, no status can be had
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
    if sys.platform == "win32":  # the console tells every process that is attached to it
        return True
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def exit_with(status: int) -> NoReturn:
    """End as the command did, by its signal if one ended it: make and shells look at that."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        with suppress(OSError):
            stream.flush()
    if status < 0 and sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # our core would replace the command's
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        os.kill(os.getpid(), -status)
    os._exit(status if status >= 0 else 128 - status)  # Python would take milliseconds to free its objects


@contextmanager
def harmless(sym: str) -> Iterator[None]:
    """Whatever goes wrong within the block costs one warning, and the build goes on."""
    try:
        with catch_warnings(action="ignore"):  # a library's own would show among the build's messages
            yield
    except Exception as error:
        warn_once(describe_failure(sym, error))


@contextmanager
def telling_the_gate(output: Callable[[], str]) -> Iterator[None]:
    """If the block fails, the journal learns why this output has no record."""
    try:
        yield
    except Exception as error:
        path = output()
        journal.note_unrecorded(path, describe_failure(path, error).removeprefix(f"{path}: "))
        raise


def describe_failure(sym: str, error: Exception) -> str:
    if isinstance(error, KeepmarkError):
        return str(error)
    if isinstance(error, OSError):
        return f"{error.filename or sym}: {error.strerror or error}"
    return f"{sym}: internal error: {error!r}"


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
