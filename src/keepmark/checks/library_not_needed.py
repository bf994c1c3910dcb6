"""Shared libraries whose job is their initialisers, and which `--as-needed` dropped."""

import os
from collections.abc import Iterator

from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Policy
from keepmark.query.image import Image

CODE = Code(
    "library-not-needed",
    Severity.ERROR,
    "`--as-needed` dropped a shared library whose job is its initialisers.",
    "Nothing in the image names the library, so it is never loaded and registers nothing. It is a note if "
    "the library also exports something that it does not use itself. Installed libraries are left alone.",
    "Put `-Wl,--no-as-needed` before the library.",
)
CODES = (CODE,)


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    readable = image.catalogue.readable
    for library in image.left_out.libraries:
        name = os.path.basename(library.path)
        message = f"`--as-needed` dropped {name}, so its initialisers never run"
        message += f"; it would use `{readable(library.reaches)}`" if library.reaches else ""
        message += f", but also offers `{readable(library.offers)}`" if library.offers else ""
        fix = f"Put `-Wl,--push-state,--no-as-needed` before {name}, and `-Wl,--pop-state` after it."
        finding = CODE.finding(name, (library.path, None), message, fix)
        yield finding._replace(severity=Severity.NOTE) if library.offers else finding
