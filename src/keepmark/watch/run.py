"""Running a command under keepmark: one step, or a whole build made of them."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress
from typing import NoReturn

from keepmark.errors import KeepmarkError
from keepmark.record import cache
from keepmark.record.cache import BUILD_VARIABLE
from keepmark.watch import journal
from keepmark.watch.command import STANDARD_INPUT, Command, Stage, Tool, parse
from keepmark.watch.process import (
    ENDED_VARIABLE,
    LIBRARY_NAME,
    STEP_VARIABLE,
    Ended,
    Outcome,
    delegate,
    ending_cleanly,
    exit_with,
    harmless,
    run_as_user,
)
from keepmark.watch.scratch import Scratch
from keepmark.watch.settings import Settings
from keepmark.watch.tools import find_program

WATCH_ONLY = Settings()
EXIT_FAILED = 2


def run_command(argv: Sequence[str], settings: Settings = WATCH_ONLY, is_step: bool = False) -> int:
    """Run and watch a command. The result is its exit status, or the negated signal that ended it."""
    try:
        with ending_cleanly(), Scratch() as scratch:
            return _run(argv, settings, scratch, is_step)
    except Ended as ended:
        return -ended.number


def run_intercepted(program: str, argv: Sequence[str]) -> NoReturn:
    """Run a tool that a whole build started from the file `program`."""
    leave_build()
    if ENDED_VARIABLE in os.environ:
        delegate(lambda *_: Outcome(int(os.environ[ENDED_VARIABLE])))
    try:
        exit_with(run_command(with_program(program, argv), is_step=True))
    except KeepmarkError as error:
        print(f"keepmark: error: {error}", file=sys.stderr)
        exit_with(EXIT_FAILED)


def with_program(program: str, argv: Sequence[str]) -> list[str]:
    """Tools put argv[0] in their messages, so it stays wherever it leads to the file `program`."""
    is_same = not os.path.dirname(argv[0]) and find_program(argv[0]) == program
    return [argv[0] if is_same else program, *argv[1:]]


def _run(argv: Sequence[str], settings: Settings, scratch: Scratch, is_step: bool) -> int:
    command = None
    if STEP_VARIABLE not in os.environ:
        with harmless(argv[0]):
            command = parse(argv)
    if command is None:
        with _within_step():
            return run_as_user(argv).status
    if BUILD_VARIABLE in os.environ:
        leave_build()
        settings = settings.merged(_build_settings())
    if command.tool is Tool.OTHER and not is_step:
        from keepmark.watch.intercept import run_build

        return run_build(argv, settings, scratch)
    return watch_step(argv, command, settings, scratch)


def watch_step(argv: Sequence[str], command: Command, settings: Settings, scratch: Scratch) -> int:
    is_watched = False
    with harmless(argv[0]):
        is_watched = _is_worth_watching(command)
    if not is_watched:
        with _within_step():
            return run_as_user(argv).status
    with _within_step(), _in_working_directory(command):
        is_piped = any(source.path in STANDARD_INPUT for source in command.sources)
        stdin = sys.stdin.buffer.read() if is_piped else None
        if settings.enforce or settings.passes:
            from keepmark.watch.enforce.step import EnforcingStep

            return EnforcingStep(argv, command, settings, scratch, stdin).watch()
        from keepmark.watch.step import Step

        return Step(argv, command, settings, scratch, stdin).watch()


def _is_worth_watching(command: Command) -> bool:
    stages = (Stage.LINK, Stage.OBJECT, Stage.ASSEMBLY, *[Stage.SYNTAX] * journal.is_kept())
    return command.stage in stages and not command.is_probe


def _build_settings() -> Settings:
    """The settings of the whole build that this process is part of."""
    with suppress(OSError), open(f"{os.environ[BUILD_VARIABLE]}/settings.json", "rb") as stream:
        return Settings(*json.load(stream))
    return WATCH_ONLY  # it has ended


def leave_build() -> None:
    """Take interception out of the environment, for the tools that a step starts."""
    for name, ours in (("LD_PRELOAD", LIBRARY_NAME), ("PATH", f"{os.environ[BUILD_VARIABLE]}/bin")):
        kept = [part for part in os.environ.get(name, "").split(":") if not part.endswith(ours)]
        if any(kept):
            os.environ[name] = ":".join(kept)
        else:
            os.environ.pop(name, None)


@contextmanager
def _in_working_directory(command: Command) -> Iterator[None]:
    """Go where the compiler looks for its inputs and writes its outputs."""
    if not command.directory:
        yield
        return
    os.environ[cache.FOLDER_VARIABLE] = cache.folder()  # it may be relative
    with chdir(command.directory):
        yield


@contextmanager
def _within_step() -> Iterator[None]:
    was_within = STEP_VARIABLE in os.environ
    os.environ[STEP_VARIABLE] = "1"
    try:
        yield
    finally:
        if not was_within:
            del os.environ[STEP_VARIABLE]
