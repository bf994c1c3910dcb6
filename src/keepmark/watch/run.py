"""Running a command under keepmark: one step, or a whole build made of them."""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from keepmark.errors import KeepmarkError
from keepmark.record.cache import BUILD_VARIABLE
from keepmark.watch.command import Command, Tool, parse
from keepmark.watch.dispatch import leave_build, watch_step, with_program, within_step
from keepmark.watch.process import (
    ENDED_VARIABLE,
    STEP_VARIABLE,
    Ended,
    Outcome,
    delegate,
    ending_cleanly,
    exit_with,
    harmless,
    run_as_user,
    telling_the_gate,
)
from keepmark.watch.scratch import Scratch
from keepmark.watch.settings import Settings
from keepmark.watch.tools import is_real_tool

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


def _run(argv: Sequence[str], settings: Settings, scratch: Scratch, is_step: bool) -> int:
    command = None
    if STEP_VARIABLE not in os.environ:
        with harmless(argv[0]), telling_the_gate(lambda: argv[0]):
            command = parse(argv)
    if command is None:
        with within_step():
            return run_as_user(argv).status
    if BUILD_VARIABLE in os.environ:
        leave_build()
        settings = settings.merged(_build_settings())
    if not (is_step or _runs_real_tool(command)):
        from keepmark.watch.intercept import run_build

        return run_build(argv, command, settings, scratch)
    return watch_step(argv, command, settings, scratch)


def _runs_real_tool(command: Command) -> bool:
    is_module = "ziglang" in command.driver  # Python runs it, under the name of its package
    return command.tool is not Tool.OTHER and (is_module or is_real_tool(command.driver[0]))


def _build_settings() -> Settings:
    """The settings of the whole build that this process is part of."""
    with suppress(OSError), open(f"{os.environ[BUILD_VARIABLE]}/settings.json", "rb") as stream:
        return Settings(*json.load(stream))
    return WATCH_ONLY  # it has ended
