"""LTO dropped a function that only a `.symver` directive exports.

A library keeps an old version of a function under another name, and top-level assembly gives it the versioned
one. LTO does not read that assembly, so it removes the function, and programs that were linked against the
old version no longer start. It is reported as `lto-dropped`, while the source is there to be read.

Bad:

    gcc -O2 -fPIC -flto -c compat.c

Good:

    gcc -O2 -fPIC -flto -fno-lto -c compat.c
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.causes import LOST
from keepmark.explain.edits import compile_with
from keepmark.model.fates import Cause
from keepmark.model.findings import Finding
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.sources import symver_lines

CODE = LOST[Cause.LTO_DROPPED]


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (image.has_lto and image.has_version_script):
        return
    for file in (each for each in image.objects if each.is_loaded and each.source):
        for name, line in symver_lines(file.source or "").items():
            for symbol in (each for each in file.symbols_called(name) if each.loss is Cause.LTO_DROPPED):
                message = f"`{name}` is lost: only a `.symver` names it, and LTO does not read assembly"
                fix = Fix.of(compile_with(image.symtab, symbol.sym, "-fno-lto"))
                fix = fix.or_else("write GCC's attribute `symver` in place of the directive")
                yield CODE.finding(name, (file.source, line), message, fix)
