"""The functions that a source gives a `target` attribute, by text alone."""

import os
import re
from collections import defaultdict

from keepmark.source.text import Piece, Preprocessed

TARGET = rb'target(?:_clones)?(?:__)?\s*\(((?:\s*"[^"\n]*"\s*,?)+)\)'
SPECIFIER = rb"(?s)__attribute(?:__)?\s*\(\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)\)|\[\[.*?\]\]"
DECLARED = rb"\b(?!(?:decltype|alignas|sizeof|requires|__declspec|_*typeof_*)\b)(\w+)\s*\("
LONGEST_DECLARATION = 2000


def target_attributes(source: Preprocessed) -> tuple[str, ...]:
    """`NAME FEATURES`, with the name unqualified. A name with several versions has all their features."""
    text = source.text
    found: defaultdict[bytes, list[bytes]] = defaultdict(list)
    for base, piece in source.own_pieces:
        for match in piece.once(_targets):
            start, end = base + match.start(), base + match.end()
            before = text[max(start - LONGEST_DECLARATION, 0) : start]
            after = text[end : end + LONGEST_DECLARATION]
            declaration = re.split(rb"[;{}]", before)[-1] + match[0] + re.split(rb"[;{]", after)[0]
            bare = re.sub(SPECIFIER, b" ", re.sub(rb"(?m)^#.*", b"", declaration))
            if match[0] not in bare and (name := re.search(DECLARED, bare)):
                found[name[1]] += re.findall(rb'[^\s",]+', match[1])
    return tuple(os.fsdecode(name + b" " + b",".join(dict.fromkeys(each))) for name, each in found.items())


def _targets(piece: Piece) -> list[re.Match[bytes]]:
    return list(re.finditer(TARGET, piece.text)) if b"target" in piece.text else []
