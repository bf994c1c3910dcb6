"""A Windows image holds a TLS callback, and no TLS directory that would make the loader call it.

The loader finds the callbacks in `.CRT$XL*` through `_tls_used`, which the linker takes from the C runtime
only if something names it. It is reported as `never-read`. Source: Microsoft's PE Format, The .tls Section.

Bad:

    x86_64-w64-mingw32-gcc -nostartfiles -e start main.c -o app.exe

Good:

    x86_64-w64-mingw32-gcc -nostartfiles -e start main.c -Wl,-u,_tls_used -o app.exe
"""

from collections.abc import Iterator

from keepmark.checks.never_read import CODE
from keepmark.checks.rule import rule
from keepmark.explain.conventions import conventions_of
from keepmark.model.findings import Finding
from keepmark.model.fixes import Fix
from keepmark.names import is_tls_callback_section
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for symbol in image.marked:
        section = (symbol.marked and symbol.marked.section) or ""
        if is_tls_callback_section(section) and not symbol.loss:
            if (directory := image.winner("_tls_used")) and not directory.loss:
                return
            option = conventions_of(image.symtab).undefined_option(f"{image.symtab.symbol_prefix}_tls_used")
            message = (
                f"`{symbol.name}` lies in `{section}`, which the loader never reads, since nothing names "
            )
            message += "`_tls_used`"
            yield CODE.finding(symbol.name, symbol.place, message, Fix.of(option), section=section)
