"""Running real tools from tests."""

import json
import os
import re
import shlex
import shutil
import subprocess
import textwrap

import pytest

from forking import run_keepmark

TIMEOUT = 600
PACKAGES = {
    r"clang(\+\+|-cl)?-(\d+)": r"clang-\2",
    r"(ld\.lld|ld64\.lld|lld-link)-(\d+)": r"lld-\2",
    r"(opt|llc|llvm-.*)-(\d+)": r"llvm-\2",
    r"arm-none-eabi-.*": "gcc-arm-none-eabi",
    r"x86_64-w64-mingw32-g\+\+": "g++-mingw-w64-x86-64-win32",
    r"x86_64-w64-mingw32-.*": "gcc-mingw-w64-x86-64",
    r"aarch64-linux-gnu-.*": "gcc-aarch64-linux-gnu",
    r"avr-.*": "gcc-avr",
    r"xtensa-lx106-.*": "gcc-xtensa-lx106",
    r"(riscv64|powerpc)-linux-gnu-.*": r"binutils-\1-linux-gnu",
    r"ld(\.bfd|\.gold)?|ar|nm|strip|objcopy|readelf": "binutils",
    r"(ld\.)?mold": "mold",
    r"qemu-(?!system).*": "qemu-user",
    r"ninja": "ninja-build",
    r"dot": "graphviz",
}


def need(*programs):
    """Skip the test, naming the Debian package, unless every program is installed."""
    for program in programs:
        if "/" not in program and not shutil.which(program):
            matches = ((re.fullmatch(pattern, program), package) for pattern, package in PACKAGES.items())
            package = next((match.expand(package) for match, package in matches if match), program)
            pytest.skip(f"needs {program}, from the package {package}")


class Project:
    """A folder to build in."""

    def __init__(self, path, may_fork=True):
        self.path, self.may_fork = path, may_fork

    def write(self, files):
        for name, text in files.items():
            target = self.path / name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(
                text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode()
            )
        return self

    def run(self, command, status=0, stdin=None, env=None, cwd=None):
        """Run a command with no shell. `status` is the exit status to insist on, or None for any."""
        argv = shlex.split(command) if isinstance(command, str) else [str(word) for word in command]
        if "/" not in argv[0]:
            need(argv[0])
        if argv[0] == "keepmark" and self.may_fork and stdin is None and env is None:
            done = run_keepmark(argv, cwd or self.path, TIMEOUT)
        else:
            done = subprocess.run(
                argv,
                cwd=cwd or self.path,
                input=stdin,
                env=os.environ | (env or {}),
                capture_output=True,
                text=True,
                errors="replace",
                timeout=TIMEOUT,
            )
        assert "Traceback" not in done.stderr, done.stderr
        assert status is None or done.returncode == status, f"{shlex.join(argv)}\n{done.stdout}{done.stderr}"
        return done

    def build(self, *commands, options=""):
        """Run each command under `keepmark run`, which must have nothing to complain of."""
        for command in commands:
            need(shlex.split(command)[0])
            need(*(f"ld.{name}" for name in re.findall(r"-fuse-ld=(mold|gold)", command)))
            done = self.run(f"keepmark run {options} -- {command}")
            assert "keepmark: warning" not in done.stderr, done.stderr
        return self

    def json(self, arguments):
        done = self.run(f"keepmark {arguments} --format json", status=None)
        assert done.returncode in (0, 1), done.stderr
        return json.loads(done.stdout)
