"""Whole builds: making each compiler and linker that a build starts run as a watched step.

ninja and CMake start compilers by absolute path, so a preloaded library catches them. Where it cannot be
built or loaded, stand-ins on PATH catch those that are started by name.
"""

import json
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress

from keepmark.build import journal
from keepmark.build.process import BUILD_VARIABLE, STEP_VARIABLE, harmless, run_as_user, user_environment
from keepmark.build.scratch import Scratch
from keepmark.build.settings import Settings
from keepmark.build.tools import COMPILERS, LAUNCHERS, LINKERS, MULTICALL, plain_name
from keepmark.record import cache

SOURCE = os.path.join(os.path.dirname(__file__), "interposer.c")
LIBRARY_NAME = "keepmark-interposer.so"
HOST_COMPILERS = (["cc"], ["gcc"], ["clang"], [sys.executable, "-m", "ziglang", "cc"])

# Steps start with no site-packages and perhaps no environment, so this holds what they need of ours.
STEP_SCRIPT = """\
import os, sys
sys.path[:], sys.executable = {path!r}, {python!r}
for name, value in {variables!r}.items():
    os.environ.setdefault(name, value)
from keepmark.build.run import run_intercepted
sys.exit(run_intercepted(sys.argv[1], sys.argv[2:]))
"""


def run_build(argv: Sequence[str], settings: Settings, scratch: Scratch) -> int:
    environment = user_environment()
    with harmless(argv[0]):
        folder = os.path.dirname(scratch.write("settings.json", json.dumps(settings).encode()))
        _write_step_script(folder)
        environment |= {BUILD_VARIABLE: folder} | _interception(folder, environment)
    return run_as_user(argv, environment).status


def build_settings() -> Settings:
    """The settings of the whole build that this process is part of."""
    with suppress(FileNotFoundError), open(f"{os.environ[BUILD_VARIABLE]}/settings.json", "rb") as stream:
        return Settings(*json.load(stream))
    return Settings()  # it has ended


def leave_build() -> None:
    """Take interception out of the environment, for the tools that a step starts."""
    for name, is_ours in (("LD_PRELOAD", _is_library), ("PATH", _is_stand_in_folder)):
        kept = [part for part in os.environ.get(name, "").split(":") if not is_ours(part)]
        if any(kept):
            os.environ[name] = ":".join(kept)
        else:
            os.environ.pop(name, None)


def _is_library(path: str) -> bool:
    return path.endswith(LIBRARY_NAME)


def _is_stand_in_folder(path: str) -> bool:
    return path == os.path.join(os.environ[BUILD_VARIABLE], "bin")


def _write_step_script(folder: str) -> None:
    package_parent = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
    variables = {cache.FOLDER_VARIABLE: cache.folder()}
    variables |= {
        name: os.environ[name] for name in (journal.VARIABLE, cache.LIMIT_VARIABLE) if name in os.environ
    }
    path = [*map(os.path.abspath, sys.path), package_parent]
    with open(os.path.join(folder, "step.py"), "w", encoding="utf-8") as stream:
        stream.write(STEP_SCRIPT.format(path=path, python=sys.executable, variables=variables))
    os.symlink(sys.executable, os.path.join(folder, "python"))


def _interception(folder: str, environment: dict[str, str]) -> dict[str, str]:
    """The variables that make a build's tools run as steps."""
    library = _library(folder) if sys.platform == "linux" else None
    if library:
        others = [
            part for part in environment.get("LD_PRELOAD", "").split(":") if part and not _is_library(part)
        ]
        return {"LD_PRELOAD": ":".join([*others, library])}
    search_path = environment.get("PATH", os.defpath)
    return {"PATH": _write_stand_ins(folder, search_path) + os.pathsep + search_path}


def _library(folder: str) -> str | None:
    """The interposer, in the build's own folder so that clearing the cache cannot take it away."""
    from shutil import copyfile

    from xxhash import xxh3_64_hexdigest

    from keepmark.errors import KeepmarkError
    from keepmark.files import replacing

    options = ["-shared", "-fPIC", "-O1", "-w"]
    for macro, names in (("TOOLS", COMPILERS + LINKERS), ("WRAPPERS", LAUNCHERS + MULTICALL)):
        options.append(f"-D{macro}=" + ",".join(map(json.dumps, names)))
    with open(SOURCE, "rb") as stream:
        host = (
            os.uname().machine,
            os.confstr_names.get("CS_GNU_LIBC_VERSION") and os.confstr("CS_GNU_LIBC_VERSION"),
        )
        key = xxh3_64_hexdigest(stream.read() + repr((options, host)).encode())
    cached, library = os.path.join(cache.tools_folder(), f"{key}.so"), os.path.join(folder, LIBRARY_NAME)
    with suppress(OSError):
        if _loads(copyfile(cached, library)):
            return library
    if not any(_builds([*compiler, *options, SOURCE, "-ldl"], library) for compiler in HOST_COMPILERS):
        return None
    with suppress(OSError, KeepmarkError), open(library, "rb") as built:  # a read-only cache only costs time
        os.makedirs(os.path.dirname(cached), exist_ok=True)
        with replacing(cached) as stream:
            stream.write(built.read())
    return library


def _builds(command: list[str], library: str) -> bool:
    quiet = {STEP_VARIABLE: "1", "CCACHE_DISABLE": "1"}
    with suppress(OSError):
        done = subprocess.run(
            [*command, "-o", library], env=os.environ | quiet, input=b"", capture_output=True
        )
        return done.returncode == 0 and _loads(library)
    return False


def _loads(library: str) -> bool:
    """Whether the dynamic loader takes it without a word. It complains of a `noexec` folder, or a space."""
    done = subprocess.run(["/bin/sh", "-c", ":"], env={"LD_PRELOAD": library}, capture_output=True)
    return done.returncode == 0 and not done.stderr


def _write_stand_ins(folder: str, search_path: str) -> str:
    stand_ins = os.path.join(folder, "bin")
    os.mkdir(stand_ins)
    for searched in search_path.split(os.pathsep)[::-1]:  # so that the first of a name wins
        for name in filter(
            plain_name, os.listdir(searched) if os.access(searched, os.R_OK | os.X_OK) else ()
        ):
            step = [
                sys.executable,
                "-I",
                "-S",
                f"{folder}/step.py",
                os.path.abspath(f"{searched}/{name}"),
                name,
            ]
            with open(os.path.join(stand_ins, name), "wb") as stream:
                stream.write(os.fsencode(f'#!/bin/sh\nexec {shlex.join(step)} "$@"\n'))
                os.fchmod(stream.fileno(), 0o755)
    return stand_ins
