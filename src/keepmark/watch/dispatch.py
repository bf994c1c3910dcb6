"""Choosing how to run one compiler or linker: untouched, watched or enforced."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager, suppress

from keepmark.record import cache
from keepmark.record.cache import BUILD_VARIABLE
from keepmark.watch import journal
from keepmark.watch.command import STANDARD_INPUT, Command, Stage
from keepmark.watch.process import (
    LIBRARY_NAME,
    STEP_VARIABLE,
    harmless,
    run_as_user,
)
from keepmark.watch.scratch import Scratch
from keepmark.watch.settings import Settings
from keepmark.watch.tools import find_program

WATCHED_NAME = "watched"  # in a whole build's folder, once any compiler or linker has run


def watch_step(argv: Sequence[str], command: Command, settings: Settings, scratch: Scratch) -> int:
    # With its descriptor closed, `print` would send warnings to standard output.
    sys.stderr = sys.stderr or open(os.devnull, "w")  # noqa: SIM115
    with suppress(KeyError, OSError):
        os.mkdir(f"{os.environ[BUILD_VARIABLE]}/{WATCHED_NAME}")
    is_watched = False
    with harmless(argv[0]):
        is_watched = is_worth_watching(command)
    if not is_watched:
        with within_step():
            return run_as_user(argv).status
    with within_step(), _in_working_directory(command):
        is_piped = any(source.path in STANDARD_INPUT for source in command.sources)
        stdin = sys.stdin.buffer.read() if is_piped else None
        if (settings.enforce or settings.passes) and command.stage is not Stage.PRECOMPILE:
            from keepmark.watch.enforce.step import EnforcingStep

            return EnforcingStep(argv, command, settings, scratch, stdin).watch()
        from keepmark.watch.step import Step

        return Step(argv, command, settings, scratch, stdin).watch()


def is_worth_watching(command: Command) -> bool:
    stages = (Stage.LINK, Stage.OBJECT, Stage.ASSEMBLY, Stage.PRECOMPILE, *[Stage.SYNTAX] * journal.is_kept())
    leaves_nothing = command.output == os.devnull and not journal.is_kept()
    return command.stage in stages and not (command.is_probe or leaves_nothing)


def with_program(program: str, argv: Sequence[str]) -> list[str]:
    """Tools put argv[0] in their messages, so it stays wherever it leads to the file `program`."""
    is_same = not os.path.dirname(argv[0]) and find_program(argv[0]) == program
    return [argv[0] if is_same else program, *argv[1:]]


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
def within_step() -> Iterator[None]:
    was_within = STEP_VARIABLE in os.environ
    os.environ[STEP_VARIABLE] = "1"
    try:
        yield
    finally:
        if not was_within:
            del os.environ[STEP_VARIABLE]
