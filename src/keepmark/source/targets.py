"""The functions that a source gives a `target` attribute, by text alone."""

import os
import re
from collections import defaultdict

from keepmark.source.text import Preprocessed

TARGET = rb'target(?:_clones)?(?:__)?\s*\(((?:\s*"[^"\n]*"\s*,?)+)\)'
SPECIFIER = rb"(?s)__attribute(?:__)?\s*\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)|\[\[.*?\]\]"
DECLARED = rb"\b(?!(?:decltype|alignas|sizeof|requires|__declspec|_*typeof_*)\b)(\w+)\s*\("
LONGEST_DECLARATION = 2000


def target_attributes(source: Preprocessed) -> tuple[str, ...]:
    """`NAME FEATURES`, with the name unqualified. A name with several versions has all their features."""
    text = source.text
    found: defaultdict[bytes, list[bytes]] = defaultdict(list)
    for start, end in source.own_spans:
        for match in (
            re.compile(TARGET).finditer(text, start, end) if text.find(b"target", start, end) >= 0 else ()
        ):
            before = text[max(match.start() - LONGEST_DECLARATION, 0) : match.start()]
            after = text[match.end() : match.end() + LONGEST_DECLARATION]
            declaration = re.split(rb"[;{}]", before)[-1] + match[0] + re.split(rb"[;{]", after)[0]
            bare = re.sub(SPECIFIER, b" ", re.sub(rb"(?m)^#.*", b"", declaration))
            if match[0] not in bare and (name := re.search(DECLARED, bare)):
                found[name[1]] += re.findall(rb'[^\s",]+', match[1])
    return tuple(os.fsdecode(name + b" " + b",".join(dict.fromkeys(each))) for name, each in found.items())
