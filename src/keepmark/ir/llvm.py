"""What only LLVM can do: bitcode and verifying. It runs in a child process, as bad input can abort it."""

import io
import os
import pickle
import re
import subprocess
import sys
import warnings
from collections.abc import Sequence
from typing import Literal

from keepmark.errors import KeepmarkError
from keepmark.ir.errors import IRError, ParseError
from keepmark.ir.syntax.lexer import INERT, decode, encode

_WORKER = os.path.join(os.path.dirname(__file__), "llvm_worker.py")
_LOCATED = re.compile(r"^<string>:([0-9]+):([0-9]+): error: (.*)", re.MULTILINE)
_HEADING = re.compile(r"\ALLVM (?:IR|bitcode) parsing error\n|^LLVM ERROR: ", re.MULTILINE)
_MODULE_ID = re.compile(r"\A; ModuleID = [^\n]*\n(?:source_filename = \"<string>\"\n)?")
_NOT_ASCII = re.compile(rb"[\x00\x80-\xff]")
_DROPPED = re.compile(r"warning: ignoring (?:invalid debug info|debug info with an invalid version)")
_ASSERTION = re.compile(r"Assertion `(.*)' failed")
_OLD_IN_RANGE = re.compile(rf"({INERT})|, inrange (?=i[0-9])")
_LONGEST_MESSAGE = 2000


def disassemble(files: Sequence[tuple[str, bytes]], quiet: bool = True) -> list[str]:
    """The text of each (name, bitcode)."""
    results = _ask(
        "disassemble", files, "cannot read this bitcode; it is damaged, or from a newer LLVM than 22", quiet
    )
    return [_MODULE_ID.sub("", decode(result)) for result in results]


def modernize(files: Sequence[tuple[str, str]]) -> list[str]:
    """Each (name, text) as today's LLVM prints it: with opaque pointers and debug records."""
    results = _ask("modernize", [(name, _as_ascii(text)) for name, text in files], "LLVM cannot read this")
    return [_MODULE_ID.sub("", decode(result)) for result in results]


def check(request: Literal["assemble", "verify"], name: str, text: str, original: str) -> bytes:
    """Verify `text`, which was `original` before any edits. `assemble` also gives its bitcode."""
    label = name if text == original else f"{name} (as edited)"
    try:
        return _ask(request, [(label, _as_ascii(text))], "not valid IR")[0]
    except ParseError as error:
        try:  # lines have moved: if the fault was there before, show it where the user can find it
            if text != original:
                check("verify", name, original, original)
        except IRError as earlier:
            if isinstance(earlier, ParseError) and earlier.message == error.message:
                raise earlier from None
        raise


def _as_ascii(text: str) -> bytes:
    """llvmlite takes only UTF-8 without NUL. Other bytes are in strings or comments, so can be escaped."""
    if "inrange " in text:  # a hint on the addresses in vtables, which LLVM 19 began to write otherwise
        text = _OLD_IN_RANGE.sub(lambda match: match[1] or ",".ljust(len(match[0])), text)
    return _NOT_ASCII.sub(lambda byte: b"\\%02X" % byte[0][0], encode(text))


def _ask(request: str, files: Sequence[tuple[str, bytes]], failure: str, quiet: bool = False) -> list[bytes]:
    """Debug information that LLVM drops is an error when verifying, and else a warning unless `quiet`."""
    if not files:
        return []
    done = subprocess.run(
        [sys.executable, "-P", _WORKER],
        input=pickle.dumps([(request, data) for _, data in files]),
        capture_output=True,
        check=False,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(path for path in sys.path if path)},
    )
    answers = io.BytesIO(done.stdout)
    results = []
    remarks = iter(decode(done.stderr).split("\0"))
    for name, data in files:
        said = next(remarks, "")
        try:
            result = pickle.load(answers)
        except (EOFError, pickle.UnpicklingError):
            if assertion := _ASSERTION.search(said):  # a build without assertions might have gone on
                raise IRError(f"{name}: llvmlite's LLVM stopped at an assertion: {assertion[1]}") from None
            result = _last_words(said) or f"LLVM stopped with status {done.returncode}"
        if isinstance(result, str):
            if "Expected a single module" in result and _is_split(name, data):
                raise IRError(
                    f"{name}: this bitcode holds two modules, as ThinLTO writes for CFI or whole-program "
                    "vtables; compile it with `-flto=full`"
                )
            if located := _LOCATED.search(result):
                advice = "; give keepmark the bitcode instead" * ("no longer supported" in located[3])
                raise ParseError(name, int(located[1]), int(located[2]), located[3] + advice)
            raise IRError(f"{name}: {failure}: {_HEADING.sub('', result).strip()[:_LONGEST_MESSAGE]}")
        if not quiet and (dropped := _DROPPED.search(said)):
            reason = (
                said[: dropped.start()].strip() or 'the flag "Debug Info Version" is missing, or is not 3'
            )
            message = f"{name}: LLVM drops all of its debug information: {reason[:_LONGEST_MESSAGE]}"
            if request == "verify":
                raise IRError(message)
            warnings.warn(message, stacklevel=2)
        results.append(result)
    return results


def _is_split(name: str, data: bytes) -> bool:
    from keepmark.objects.bitcode import is_split
    from keepmark.objects.contents import Contents

    try:
        return is_split(Contents(name, memoryview(data)))
    except KeepmarkError:  # It is cut short.
        return False


def _last_words(errors: str) -> str:
    return errors.strip().rpartition("\n")[2] if "Traceback (most" in errors else errors.strip()
