"""A worker: it watches steps in the place of the small process that interposer.c starts for each.

That process runs the user's command when we ask, so the command keeps its parent's limits, descriptors and
process group. If we hang up, because we decline or have died, it starts Python and watches the step itself.
"""

import gc
import os
import re
import signal
import socket
import struct
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

from keepmark.watch import process
from keepmark.watch.command import STANDARD_INPUT, Command, parse
from keepmark.watch.dispatch import is_worth_watching, leave_build, watch_step, with_program
from keepmark.watch.process import Ended, Outcome, ending_cleanly
from keepmark.watch.scratch import Scratch
from keepmark.watch.settings import Settings

# Every message is a header and then `size` bytes of strings, each of which ends in a zero byte.
#   From the step, with its folder, stdout and stderr: its umask; the program, its arguments, the environment.
#   To the step: files for the command's stdout and stderr, our private folder, the command, its environment.
#   Or only a status.
#   From the step: the command's status.
HEADER = struct.Struct("iii")  # a number, how many of the strings are arguments, size
CREDENTIALS = struct.Struct("iII")
# These mean another file in our process than in the step's.
OF_PROCESS = re.compile(r"/dev/(fd/|std|tty)|/proc/")
MOST_GROWTH = 200 << 20  # bytes; a large link leaves more, and the pool then starts another worker


def work(pool: socket.socket, settings: Settings, defaults: Mapping[str, str]) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the pool ends us with it, even if it was ignored
    environment, largest = Environment(defaults), _placed() + MOST_GROWTH
    with ending_cleanly():
        while numbers := socket.recv_fds(pool, 1, 1)[1]:
            os.set_inheritable(numbers[0], False)
            with socket.socket(fileno=numbers[0]) as connection:
                with suppress(ConnectionError):
                    _serve(Connection(connection), settings, environment)
                if _placed() > largest:
                    return
                pool.send(b".")  # before the step ends, or the next would find no worker free
            gc.collect(0)  # the collector is off, so all that the step made is in this generation


class Environment:
    """Makes each step's environment ours. Steps of one build differ in few variables."""

    def __init__(self, defaults: Mapping[str, str]) -> None:
        self._defaults = {os.fsencode(name): os.fsencode(value) for name, value in defaults.items()}

    def adopt(self, entries: Sequence[bytes]) -> None:
        # Of two entries with one name, getenv finds the first.
        wanted = self._defaults | dict(entry.partition(b"=")[::2] for entry in reversed(entries))
        wanted.pop(b"", None)
        current = dict(os.environb)
        for name in current.keys() - wanted.keys():
            del os.environb[name]
        os.environb.update(wanted.items() - current.items())


class Connection:
    def __init__(self, step: socket.socket) -> None:
        self._socket = step
        credentials = step.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
        self.process, *self._owner = CREDENTIALS.unpack(credentials)

    def is_like_us(self) -> bool:
        """Whether the step has our user and sees our files. In a sandbox it may not."""
        with suppress(OSError):
            views = (
                os.path.samefile(f"/proc/{self.process}/{v}", f"/proc/self/{v}") for v in ("root", "ns/mnt")
            )
            return self._owner == [os.geteuid(), os.getegid()] and all(views)
        return False

    @contextmanager
    def request(self) -> Iterator[tuple[list[str], list[bytes]]]:
        """The step's words and environment. Within the block we have its folder, umask and streams."""
        header, numbers, _, _ = socket.recv_fds(self._socket, HEADER.size, 3)
        try:
            if len(header) < HEADER.size or len(numbers) < 3:
                raise ConnectionError
            umask, count, size = HEADER.unpack(header)
            strings = self._read(size).split(b"\0")[:-1]
            os.umask(umask)
            os.fchdir(numbers[0])
            os.dup2(numbers[1], 1)
            os.dup2(numbers[2], 2)
        finally:
            for number in numbers:
                os.close(number)
        try:
            yield list(map(os.fsdecode, strings[:count])), strings[count:]
        finally:
            _release_streams()
            os.chdir("/")

    def run(
        self, scratch: Scratch, argv: Sequence[str], capture_stdout: bool, capture_stderr: bool
    ) -> Outcome:
        paths = [scratch.write("stream", b"") if is_on else "" for is_on in (capture_stdout, capture_stderr)]
        entries = (b"%s=%s" % entry for entry in os.environb.items())
        strings = b"\0".join([*map(os.fsencode, (*paths, scratch.folder, *argv)), *entries, b""])
        try:
            self._socket.sendall(HEADER.pack(0, len(argv), len(strings)) + strings)
            status = HEADER.unpack(self._read(HEADER.size, Ended(signal.SIGPIPE)))[0]
        except Ended as ended:
            if ended.number != signal.SIGPIPE:  # The command lives on, and fails if its dumps have no folder.
                scratch.abandon()
            raise
        return Outcome(status, *(_contents(path) if path else None for path in paths))

    def finish(self, status: int) -> None:
        """The step exits with this status once we hang up."""
        _release_streams()
        self._socket.sendall(HEADER.pack(status, 0, 0))

    def _read(self, size: int, hung_up: BaseException | None = None) -> bytes:
        data = b""
        while len(data) < size:
            if not (more := self._socket.recv(size - len(data))):
                raise hung_up or ConnectionError
            data += more
        return data


def _serve(step: Connection, settings: Settings, environment: Environment) -> None:
    if not step.is_like_us():
        return
    with step.request() as ((program, *words), entries):
        environment.adopt(entries)
        leave_build()
        argv = with_program(program, words)
        command = parse(argv)
        is_piped = any(source.path in STANDARD_INPUT for source in command.sources)
        if (is_piped or OF_PROCESS.search(" ".join(command.arguments))) and is_worth_watching(command):
            return
        _watch(step, argv, command, settings)


def _watch(step: Connection, argv: list[str], command: Command, settings: Settings) -> None:
    with Scratch() as scratch:
        process.delegate(partial(step.run, scratch), step.process)
        status = watch_step(argv, command, settings, scratch)
    step.finish(status)


def _placed() -> int:
    with open("/proc/self/statm", "rb") as stream:
        return int(stream.read().split()[1]) * os.sysconf("SC_PAGESIZE")


def _release_streams() -> None:
    for number, stream in ((1, sys.stdout), (2, sys.stderr)):
        with suppress(OSError):
            stream.flush()
        os.dup2(0, number)
        stream.flush()  # what could not be written is not for the next step


def _contents(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read()
