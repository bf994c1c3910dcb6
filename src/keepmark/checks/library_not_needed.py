"""`--as-needed` dropped a shared library that works without being called.

Nothing in the image names the library, so it is never loaded: its initialisers register nothing, and an
allocator replaces nothing. Many distributions' compilers pass `--as-needed` unasked. It is a note if the
library is no allocator and exports something that it does not use itself, since it may then be an ordinary
library that the program does not need. Of the libraries that are installed, only allocators are reported.

Bad:

    gcc main.c -Wl,--as-needed -L. -lplugin -o app

Good:

    gcc main.c -Wl,--as-needed -L. -Wl,--push-state,--no-as-needed -lplugin -Wl,--pop-state -o app
"""

import os
from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.conventions import conventions_of
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage

CODE = Code("library-not-needed", Severity.ERROR, __doc__)


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for library in image.left_out.libraries:
        name = os.path.basename(library.path)
        message = f"`--as-needed` dropped {name}, so "
        if library.replaces:
            message += f"its `{image.readable(library.replaces)}` does not replace the C library's"
        else:
            message += "its initialisers never run"
            message += f"; it would use `{image.readable(library.reaches)}`" if library.reaches else ""
            message += f", but also offers `{image.readable(library.offers)}`" if library.offers else ""
        advice = f"put `-Wl,--push-state,--no-as-needed` before {name}, and `-Wl,--pop-state` after it"
        step = conventions_of(image.symtab).around(
            library.path, "--push-state,--no-as-needed", "--pop-state", advice
        )
        finding = CODE.finding(name, (library.path, None), message, Fix.of(step))
        yield finding.error_if(library.replaces or not library.offers)
