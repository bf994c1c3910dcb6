"""Running IR passes between clang's front end and its back end.

The driver says (`-###`) which jobs it would run, and we run those, with the compile cut in two or three.
So dependency files, debug information and every other product are what the user's own flags make them.
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from keepmark import ir
from keepmark.errors import KeepmarkError
from keepmark.ir.core.repairs import drop_summary
from keepmark.watch import response
from keepmark.watch.compile.job import Job
from keepmark.watch.process import run_as_user, user_environment

ACTIONS = ("-emit-obj", "-emit-llvm-bc", "-emit-llvm", "-S")
AFTER_OPTIMISER = ("arc", "arc-contract", "arc-lower")
NO_OPTIMISER = "-disable-llvm-passes"
NO_ARC_PASSES = ("-mllvm", "-enable-objc-arc-opts=false")
# What only a front end may do, with how many values follow.
FRONT_END_ONLY = {"-dependency-file": 1, "-MT": 1, "-MP": 0, "-sys-header-deps": 0, "--show-includes": 0}
FRONT_END_ONLY |= {"-serialize-diagnostic-file": 1, "-H": 0, "-v": 0, "-header-include-file": 1}
# The values of these may look like options, as RISC-V's `-target-feature -v` does.
VALUE_LIKE_OPTION = ("-target-feature", "-mllvm", "-main-file-name", "-dwarf-debug-flags", "-D", "-U", "-I")


class Compiled(NamedTuple):
    status: int
    remarks: list[ir.Remark]


def compile_with_passes(job: Job, arguments: Sequence[str], passes: Sequence[ir.Pass]) -> Compiled:
    """Do what the driver would with these arguments, which compile the job's source alone."""
    remarks: list[ir.Remark] = []
    is_applied = False
    for words in _driver_jobs(job, arguments):
        if not is_applied and _is_compile(words):
            status, remarks = _split_compile(job, words, passes)
            is_applied = True
        elif _is_compile(words) and words[-2] != "ir":
            status = _split_compile(job, words, passes).status  # the same source, for another architecture
        else:
            status = _run(job, words)
        if status:
            return Compiled(status, remarks)
    if not is_applied:
        raise KeepmarkError(
            f"{job.source.path}: {job.command.driver[0]} would run no compile that passes can join"
        )
    return Compiled(0, remarks)


def _driver_jobs(job: Job, arguments: Sequence[str]) -> Iterator[list[str]]:
    done = subprocess.run(
        [*job.command.driver, "-###", *job.scratch.fitted(arguments, job.command.is_cl)],
        env=user_environment() | {"TMPDIR": os.path.dirname(job.scratch.path("jobs")), "CCACHE_DISABLE": "1"},
        input=b"",
        capture_output=True,
        check=False,
    )
    listing = os.fsdecode(done.stderr)
    for complaint in re.finditer(r"(?m)^\S+: (warning|error): .*", listing):
        print(complaint[0], file=sys.stderr)
        if complaint[1] == "error":
            raise KeepmarkError(f"{job.source.path}: {job.command.driver[0]} refuses the command")
    for line in re.findall(r'(?m)^(?: "(?:[^"\\]|\\.)*")+', listing):
        yield response.split(line)


def _is_compile(words: list[str]) -> bool:
    return words[1:2] == ["-cc1"] and any(action in words for action in ACTIONS) and words[-3:-2] == ["-x"]


def _split_compile(job: Job, words: list[str], passes: Sequence[ir.Pass]) -> Compiled:
    early = [each for each in passes if each.name not in AFTER_OPTIMISER]
    late = [each for each in passes if each.name in AFTER_OPTIMISER]
    names = {each.name for each in late}
    path, remarks = job.scratch.path("unit.ll"), []
    if early or not late:
        if status := _run(job, _emitting_text(words, path, NO_OPTIMISER)):
            return Compiled(status, [])
        remarks += _apply(early, path, job)
        words = _reading_text(words, path)
    if late:
        path = job.scratch.path("optimised.ll")
        if status := _run(job, _emitting_text(words, path, *NO_ARC_PASSES * ("arc" in names))):
            return Compiled(status, remarks)
        remarks += _apply(late, path, job)
        # LLVM contracts during code generation, unless we have.
        words = _reading_text(words, path, NO_OPTIMISER, *NO_ARC_PASSES * ("arc-contract" in names))
    return Compiled(_run(job, words), remarks)


def _emitting_text(words: list[str], path: str, *options: str) -> list[str]:
    return [*words[:-3], *options, "-emit-llvm", "-o", path, *words[-3:]]  # the last one wins


def _reading_text(words: list[str], path: str, *options: str) -> list[str]:
    kept, rest = [], iter(words[:-3])
    for word in rest:
        if word in FRONT_END_ONLY:
            for _ in range(FRONT_END_ONLY[word]):
                next(rest)
        else:
            kept += [word, next(rest)] if word in VALUE_LIKE_OPTION else [word]
    return [*kept, *options, "-x", "ir", path]


def _apply(passes: Sequence[ir.Pass], path: str, job: Job) -> list[ir.Remark]:
    module = ir.load(path)
    module.name = job.source.path
    remarks = ir.run_passes(module, passes)
    drop_summary(module)  # clang makes its own, and cannot read one that has `typeidCompatibleVTable`
    module.save(path)
    return remarks


def _run(job: Job, words: list[str]) -> int:
    return run_as_user([*words[:2], *job.scratch.fitted(words[2:])], stdin=job.stdin).status
