"""Whole builds: making each compiler and linker that a build starts run as a watched step.

ninja and CMake start compilers by absolute path, so a preloaded library catches them. Where it cannot be
built or loaded, stand-ins on PATH catch those that are started by name.
"""

import json
import os
import sys
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from shutil import copyfile

from xxhash import xxh3_64_hexdigest

from keepmark.errors import KeepmarkError
from keepmark.files import replacing
from keepmark.names import RAW_IMAGES
from keepmark.record import cache
from keepmark.record.cache import BUILD_VARIABLE
from keepmark.record.inputs import note_command
from keepmark.watch import journal, patches
from keepmark.watch.command import Command, Tool
from keepmark.watch.dispatch import WATCHED_NAME, is_worth_watching
from keepmark.watch.pool import serving
from keepmark.watch.process import (
    LIBRARY_NAME,
    STEP_VARIABLE,
    harmless,
    output_of,
    run_as_user,
    user_environment,
    warn_once,
)
from keepmark.watch.scratch import Scratch
from keepmark.watch.settings import Settings
from keepmark.watch.tools import (
    COMPILERS,
    LAUNCHERS,
    LINKERS,
    MULTICALL,
    SIGNATURES,
    is_real_tool,
    plain_name,
)

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
SOURCE = os.path.join(PACKAGE, "watch", "interposer.c")
HOST_COMPILERS = (["cc"], ["gcc"], ["clang"], [sys.executable, "-m", "ziglang", "cc"])
LAUNCHER_FORM = (
    'to watch every step, put `keepmark run` before the compiler: CC="keepmark run cc", or for CMake '
    '-DCMAKE_C_COMPILER_LAUNCHER="keepmark;run" -DCMAKE_C_LINKER_LAUNCHER="keepmark;run"'
)

# Steps start with no site-packages and perhaps no environment, so this holds what they need of ours.
STEP_SCRIPT = """\
import gc, os, sys
gc.disable()
sys.path[:], sys.executable = {path!r}, {python!r}
for name, value in {variables!r}.items():
    os.environ.setdefault(name, value)
from keepmark.watch.run import run_intercepted
run_intercepted(sys.argv[1], sys.argv[2:])
"""


def run_build(argv: Sequence[str], command: Command, settings: Settings, scratch: Scratch) -> int:
    """The command may be named like a tool without being one, as a wrapper script is."""
    environment, folder = user_environment(), ""
    if sys.platform == "win32":
        warn_once(f"{argv[0]}: a whole build cannot be watched on Windows; {LAUNCHER_FORM}")
        return run_as_user(argv, environment).status
    with ExitStack() as stack:
        with harmless(argv[0]):
            folder = os.path.dirname(scratch.write("settings.json", json.dumps(settings).encode()))
            _write_step_script(folder)
            note_command(folder, argv)
            interception = _interception(folder, environment)
            environment |= {BUILD_VARIABLE: folder} | interception
            if "LD_PRELOAD" in interception and not (settings.enforce or settings.passes):
                stack.enter_context(serving(folder, settings, _step_variables()))
            # A process that outlives the build learns from this that it is on its own.
            stack.callback(_remove, f"{folder}/step.py")
        status = run_as_user(argv, environment).status
    is_named_like_tool = command.tool is not Tool.OTHER and is_worth_watching(command)
    if is_named_like_tool and status == 0 and not os.path.exists(f"{folder}/{WATCHED_NAME}"):
        reason = f"{command.driver[0]} is no compiler or linker that keepmark knows, and started none"
        warn_once(f"{reason}; it ran untouched")
        if command.links and os.path.isfile(command.output or "a.out"):
            with harmless(argv[0]):
                journal.note_unrecorded(command.output or "a.out", reason)
    if os.path.isdir(f"{folder}/claims"):
        with harmless(argv[0]):
            from keepmark.record.cache_lookup import store_patched

            store_patched(folder)
    if folder:
        with harmless(argv[0]):
            patches.accept_all(folder)
        with suppress(OSError), open(f"{folder}/looked-at", "rb") as listed:  # as in interposer.c
            journal.note_looked_at(list(map(os.fsdecode, set(listed.read().splitlines()))))
    return status


def _remove(path: str) -> None:
    with suppress(OSError):
        os.unlink(path)


def _step_variables() -> dict[str, str]:
    """What a step needs of our environment, which a build may clean."""
    given = (name for name in (journal.VARIABLE, cache.LIMIT_VARIABLE) if name in os.environ)
    return {cache.FOLDER_VARIABLE: cache.folder()} | {name: os.environ[name] for name in given}


def _write_step_script(folder: str) -> None:
    path = [*map(os.path.abspath, sys.path), os.path.dirname(PACKAGE)]
    script = STEP_SCRIPT.format(path=path, python=sys.executable, variables=_step_variables())
    with open(os.path.join(folder, "step.py"), "w", encoding="utf-8") as stream:
        stream.write(script)
    os.symlink(sys.executable, os.path.join(folder, "python"))


def _interception(folder: str, environment: dict[str, str]) -> dict[str, str]:
    """The variables that make a build's tools run as steps."""
    library = _library(folder) if sys.platform == "linux" else None
    if library:
        others = [part for part in environment.get("LD_PRELOAD", "").split(":") if part]
        return {"LD_PRELOAD": ":".join([*others, library])}
    warn_once(f"on this machine only the tools that a build finds through PATH are watched; {LAUNCHER_FORM}")
    search_path = environment.get("PATH", os.defpath)
    return {"PATH": _write_stand_ins(folder, search_path) + os.pathsep + search_path}


def _library(folder: str) -> str | None:
    """The interposer, in the build's own folder so that clearing the cache cannot take it away."""
    options = ["-shared", "-fPIC", "-pipe", "-w"]
    lists = {"TOOLS": COMPILERS + LINKERS, "WRAPPERS": LAUNCHERS + MULTICALL, "MULTICALL": MULTICALL}
    for macro, names in (*lists.items(), ("SIGNATURES", SIGNATURES), ("RAW_IMAGES", RAW_IMAGES)):
        options.append(f"-D{macro}=" + ",".join(map(json.dumps, names)))
    key = xxh3_64_hexdigest(repr((cache.digest_of(SOURCE), options, os.uname().machine)).encode())
    cached, library = os.path.join(cache.tools_folder(), f"{key}.so"), os.path.join(folder, LIBRARY_NAME)
    with suppress(OSError):
        if _loads(copyfile(cached, library)):
            return library
    if not any(_builds([*compiler, *options, SOURCE, "-ldl"], library) for compiler in HOST_COMPILERS):
        return None
    with suppress(OSError, KeepmarkError):  # a read-only cache only costs time
        os.makedirs(os.path.dirname(cached), exist_ok=True)
        with replacing(cached) as stream, open(library, "rb") as built:
            stream.write(built.read())
    return library


def _builds(command: list[str], library: str) -> bool:
    quiet = {STEP_VARIABLE: "1", "CCACHE_DISABLE": "1"}
    return output_of([*command, "-o", library], os.environ | quiet) is not None and _loads(library)


def _loads(library: str) -> bool:
    """Whether the dynamic loader takes it without a word. It complains of a `noexec` folder, or a space."""
    return output_of(["/bin/sh", "-c", 'LD_PRELOAD="$0" exec /bin/sh -c : 2>&1', library], {}) == b""


def _write_stand_ins(folder: str, search_path: str) -> str:
    import shlex
    from pathlib import Path

    stand_ins = os.path.join(folder, "bin")
    os.mkdir(stand_ins)
    start = [sys.executable, "-IS", "-Xutf8", f"{folder}/step.py"]  # as in interposer.c
    for searched in search_path.split(os.pathsep)[::-1]:  # so that the first of a name wins
        names = os.listdir(searched) if os.access(searched, os.R_OK | os.X_OK) else ()
        for name in filter(plain_name, names):
            if not is_real_tool(f"{searched}/{name}"):
                Path(stand_ins, name).unlink(missing_ok=True)
                continue
            step = shlex.join([*start, os.path.abspath(f"{searched}/{name}"), name])
            Path(stand_ins, name).write_bytes(os.fsencode(f'#!/bin/sh\nexec {step} "$@"\n'))
            Path(stand_ins, name).chmod(0o755)
    return stand_ins
