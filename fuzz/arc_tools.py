"""Compiling Objective-C for the counting runtime, by way of keepmark's ARC passes or LLVM's."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

from keepmark import ir

RUNTIME = Path(__file__).resolve().parent.parent / "tests/ir/arc/data"
CLEANUP = "function(sroa,early-cse,simplifycfg,instcombine<no-verify-fixpoint>)"
LLVM_PASSES = "objc-arc,objc-arc-contract"
PASSES = "arc<verify>,arc-contract,arc-lower"
LINKS = {"plain": [], "full LTO": ["-flto"], "thin LTO": ["-flto=thin"]}
_ARC = "-w -fobjc-arc -fobjc-runtime=gnustep-2.2 -fblocks -fexceptions -fobjc-exceptions"
_EMIT = f"clang-22 {_ARC} -O2 -fno-discard-value-names -S -emit-llvm -Xclang -disable-llvm-passes"


class ToolFailed(SystemExit):
    pass


def run(*argv, stdin=None, **options):
    words = list(map(str, argv))
    done = subprocess.run(words, input=stdin, capture_output=True, text=True, timeout=600, **options)
    if done.returncode:
        raise ToolFailed(f"{argv[0]} failed:\n{done.stderr}")
    return done


def build(folder, sources, options, passes="", release=22):
    """Link a program as a user would, with clang alone or under `keepmark run`."""
    clang, runtime = f"clang-{release}", folder / "runtime.o"
    if not runtime.exists():
        run(clang, "-w", "-O1", "-fexceptions", "-c", RUNTIME / "runtime.c", "-o", runtime)
    watcher = [sys.executable, "-m", "keepmark", "run", "--passes", passes, "--"] if passes else []
    linker = [f"--ld-path={shutil.which(f'ld.lld-{release}')}", runtime, "-o", "program"]
    run(*watcher, clang, *_ARC.split(), f"-I{RUNTIME}", *options, *sources, *linker, cwd=folder)
    return folder / "program"


def opt(text, passes, *options):
    return run("opt-22", "-S", f"-passes={passes}", *options, stdin=text).stdout


def front_end(source, cleans_up_on_exceptions):
    options = ["-fobjc-arc-exceptions"] * cleans_up_on_exceptions
    return run(*_EMIT.split(), f"-I{RUNTIME}", *options, "-xobjective-c", "-", "-o-", stdin=source).stdout


def by_llvm(text, passes=""):
    text = opt(opt(text, passes) if passes else text, "pre-isel-intrinsic-lowering")
    return re.sub(r".*call .*@llvm\.objc\.clang\.arc\..*\n", "", text)


def by_keepmark(text):
    module = ir.Module(text, "programs.ll")
    ir.run_passes(module, ir.parse_passes(PASSES))
    return module.text()


def execute(text, folder):
    """Build and run a module with no intrinsics left, so that the back end cannot optimise ARC."""
    if not (folder / "runtime.o").exists():
        run("clang-22", "-O1", "-fexceptions", "-c", RUNTIME / "runtime.c", "-o", folder / "runtime.o")
    run("llc-22", "-O0", "-relocation-model=pic", "-filetype=obj", "-o", folder / "program.o", stdin=text)
    run("clang-22", folder / "program.o", folder / "runtime.o", "-o", folder / "program")
    return run(folder / "program")
