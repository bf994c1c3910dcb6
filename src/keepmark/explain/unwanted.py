"""How a function that the policy does not want came to be in an image, and where to cut."""

import os
import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from keepmark.demangle import parameters
from keepmark.explain.definitions import describe, stops
from keepmark.explain.subjects import UNKNOWN_LIBRARY, describe_import, imports
from keepmark.explain.wording import chain_phrase, cut_sentence
from keepmark.model.answers import Cut, Definition
from keepmark.model.findings import Caller, Place, Stop
from keepmark.names import SYSTEM_HEADER
from keepmark.query.cuts import STEPS_IN_A_SMALL_LINK, CutSearch
from keepmark.query.items import LinkedImage, Symbol

NO_CUT = "See what keeps it with `keepmark why --all`."


class Presence(NamedTuple):
    name: str
    state: str  # such as "is in the image"
    how: str  # its cause and its chain, to follow `state`
    fix: str
    place: Place | None = None  # of the reference to remove
    chain: tuple[Stop, ...] = ()
    way_in: str = ""  # its chain, up to the step that leaves the project's code


class InlinedUse(NamedTuple):
    name: str
    symbol: str
    callers: list[Caller]  # of one name


def presence_of(symbols: Sequence[Symbol]) -> list[Presence]:
    """The symbols are kept ones of one image. One search for cuts serves them all."""
    if not symbols:
        return []
    image = symbols[0].image
    retentions = CutSearch(image, STEPS_IN_A_SMALL_LINK).of([each.atom.node for each in symbols])
    return [
        _presence(image, describe(image, symbol.sym), f"is in {image.title}", retention.cut)
        for symbol, retention in zip(symbols, retentions, strict=True)
    ]


def joint_presence(symbols: Sequence[Symbol]) -> Presence:
    """That of the first, with the nearest cut that removes them all."""
    image = symbols[0].image
    cut = CutSearch(image, STEPS_IN_A_SMALL_LINK).of_all([each.atom.node for each in symbols]).cut
    return _presence(image, describe(image, symbols[0].sym), f"is in {image.title}", cut)


def presence_of_import(image: LinkedImage, symbol: str) -> Presence:
    library = dict(imports(image, symbol)).get(symbol, UNKNOWN_LIBRARY)
    found = describe_import(image, symbol, library, CutSearch(image, STEPS_IN_A_SMALL_LINK), False)
    state = f"{image.title} imports it from {library}"
    if found.chain:
        return _presence(image, found, state, found.cut)
    fix = f"Remove its uses; linking with `-Wl,-y,{symbol}` lists the objects that have one."
    return Presence(found.name, state, "", fix)


def _presence(image: LinkedImage, found: Definition, state: str, cut: Cut | None) -> Presence:
    own = {each.label for each in image.objects if each.units}
    last = max((at for at, step in enumerate(found.chain) if step.object in own), default=len(found.chain))
    first = cut.references[0] if cut and cut.references else None
    return Presence(
        found.name,
        state,
        f" ({found.cause}): {chain_phrase(found.chain) or found.reason}",
        cut_sentence(cut) if cut and first else NO_CUT,
        (first.file, first.line) if first and first.file else None,
        stops(found.chain),
        chain_phrase(found.chain[: last + 2]),
    )


def inlined_uses(image: LinkedImage, words: Collection[str]) -> list[InlinedUse]:
    """The inlined calls of functions whose names hold one of these words, one for each caller."""
    if image.failure or not os.path.isfile(image.path):
        return []
    from keepmark.query.inlined import inlined_calls  # Its DWARF reader is slow to import.

    found: dict[tuple[str, str], InlinedUse] = {}
    for call in inlined_calls(image.path, words):
        name, user = image.readable(call.symbol), image.readable(call.callers[0]) if call.callers else ""
        is_users = call.file and not re.search(SYSTEM_HEADER, call.file)
        file, line = (image.shown(call.file), call.line) if call.file and is_users else (None, None)
        caller = Caller(user, file, line, parameters(call.callers[0]) if call.callers else "")
        found.setdefault((name, user), InlinedUse(name, call.symbol, [])).callers.append(caller)
    return list(found.values())
