"""GCC's precompiled headers, where the header itself is not to be found beside one.

GCC then compiles from the `.gch` file, but its preprocessor cannot show what that holds. So a watched compile
of a header leaves a claim that names it.
"""

import os
import re
from collections.abc import Callable

from keepmark.errors import KeepmarkError
from keepmark.record import cache
from keepmark.source.text import unescaped

# What -fpch-preprocess prints in the place of the header.
LOADED = rb'(?m)^#pragma GCC pch_preprocess "(.*)"$'


def note_header(header: str, output: str) -> None:
    if os.path.isfile(output):
        modified = os.stat(output).st_mtime_ns
        cache.write_claim(cache.Claim(os.path.realpath(output), header, os.getcwd(), None, modified))


def with_header(text: bytes, source: str, preprocess: Callable[[str], bytes]) -> bytes:
    """The text with the header that it loads, as `preprocess` gives that."""
    loaded = re.search(LOADED, text)
    if not loaded:
        return text
    path = os.fsdecode(unescaped(loaded[1]))
    claim = cache.claim_on(os.path.realpath(path))
    if not claim or claim.modified != os.stat(path).st_mtime_ns:
        raise KeepmarkError(
            f"{source}: {path} was not compiled under `keepmark run`, and has no header beside it"
        )
    header = os.path.join(claim.directory, claim.source)
    name, own = (re.sub(rb'["\\]', rb"\\\g<0>", os.fsencode(each)) for each in (header, source))
    included = b'# 1 "%s" 1\n%s\n# 1 "%s" 2' % (name, preprocess(header), own)
    return text[: loaded.start()] + included + text[loaded.end() :]
