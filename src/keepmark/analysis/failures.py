"""Reading why a link failed."""

import os
import re

UNDEFINED = re.compile(
    rb"undefined (?:reference to [`']([^'\n]+)'|(?:\w+ )?symbol: (\S+))" rb'|^ +"(\S+)", referenced from',
    re.MULTILINE,
)


def undefined_symbols(messages: bytes) -> list[str]:
    return list(dict.fromkeys(os.fsdecode(b"".join(names)) for names in UNDEFINED.findall(messages)))
