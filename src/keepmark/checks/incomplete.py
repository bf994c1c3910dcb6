"""Something that had to be checked was not, since evidence is missing, stale or contradictory.

A gate that passes for want of evidence is worse than none. So each image of the build, each of the project's
objects, and each key and table of the policy is accounted for, and what is left over is this finding.
Assembly, the toolchain's libraries and objects whose source is not in the project never count. No baseline
excuses it.

Bad:

    env -i /usr/bin/gcc -c table.c

Good:

    gcc -c table.c
"""

import shlex
from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.checks.unchecked_startup import unchecked_startup
from keepmark.explain.edits import add_attribute
from keepmark.link.facts import State
from keepmark.model.evidence import EdgeSource, ImageFacts
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.model.units import LEFT_BY_PARTIAL_LINK, Unit
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.placement import is_bare_metal
from keepmark.query.symtab import shown_path

CODE = Code("incomplete", Severity.ERROR, __doc__)
REBUILD = "Clean, and build again with `keepmark run -- COMMAND`."
DISPUTED = {State.KEPT_UNEXPLAINED: "kept", State.LOST_UNEXPLAINED: "dropped"}


@rule(CODE, needs=Needs.SYMBOLS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    yield from _startup_unchecked(image)
    yield from _merged_namesakes(image)
    if facts := image.lone_facts:
        yield from _unreadable(image.name, policy, facts)
    elif image.section_counts.unexplained:
        yield from _disputed(image, policy)


def without_addresses(image: LinkedImage, what: str, severity: Severity) -> Iterator[Finding]:
    """A prediction for another linker has none either, and does not claim to."""
    if image.is_first_format:
        message = f"{image.name} has a version 1 record and lacks addresses, so {what} could not be checked"
        fix = "Link again with `keepmark run -- COMMAND`."
        yield CODE.finding(image.name, (image.name, None), message, fix, severity=severity)


def _startup_unchecked(image: LinkedImage) -> Iterator[Finding]:
    what = "placement and startup code"
    if image.own_script and is_bare_metal(image.symtab):
        yield from without_addresses(image, what, Severity.NOTE)
    yield from unchecked_startup(image, CODE)


def unread(unit: Unit) -> Iterator[Finding]:
    source = shown_path(unit.source, unit.directory)
    if unit.unread == LEFT_BY_PARTIAL_LINK:
        message = f"the marks of {source} are not in the image, and were not judged: {unit.unread}"
        fix = "Give that link `--whole-archive`, or give the archive to the final link too."
        yield CODE.finding(source, (source, None), message, fix)
    elif unit.unread:
        message = f"the marks of {source} could not be read: {unit.unread}"
        fix = "Mend any such cause, delete its object, and build again with `keepmark run -- COMMAND`."
        group = f"sources have marks that could not be read: {unit.unread}"
        yield CODE.finding(source, (source, None), message, fix, group=group)


def unrecorded(path: str, is_stale: bool) -> Finding:
    how = "has changed since its record was written" if is_stale else "was not linked under keepmark"
    fix = f"Link it again: `rm {shlex.quote(path)}`, then `keepmark run -- COMMAND`."
    return CODE.finding(path, (path, None), f"{path} {how}, so it was not checked", fix, image=path)


def stale(path: str, reason: str) -> Finding:
    return CODE.finding(path, (path, None), f"{path} {reason}, so its record may lack marks", REBUILD)


def _unreadable(path: str, policy: Policy, facts: ImageFacts) -> Iterator[Finding]:
    """An image with no record may lack what the policy asks about."""
    if not facts.has_locals and (keys := [key for key in policy.demands if key != "budget"]):
        message = f"{path} is stripped of its local symbols, so `{'`, `'.join(keys)}` cannot be checked"
        yield CODE.finding(path, (path, None), message, "Check the file as it was before `strip`.")
    elif policy.confine and facts.edges is EdgeSource.NONE:
        message = f"the references in {path} cannot be decoded, so `confine` cannot be checked"
        yield CODE.finding(path, (path, None), message, REBUILD)


def _merged_namesakes(image: LinkedImage) -> Iterator[Finding]:
    """The fate of these is not known, which matters where their section does."""
    for symbol in image.marked:
        if symbol.is_emitted and symbol.section.state is State.LTO_UNTRACED:
            message = f"LTO merged several statics named `{symbol.name}`, and may have dropped this one"
            fix = Fix.of(add_attribute(image.symtab, symbol.sym, "used")).or_else("give it a name of its own")
            yield CODE.finding(symbol.name, symbol.place, message, fix)


def _disputed(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    listed = (each for name in (*policy.require, *policy.forbid) for each in image.matching(name))
    for symbol in (*image.marked, *listed):
        if symbol.is_emitted and (did := DISPUTED.get(symbol.section.state)):
            message = f"{image.linker.title} {did} `{symbol.name}`, and keepmark's model of it does not agree"
            fix = "See what it did in its map (`-Wl,-Map=FILE`), then `allow` this finding with a reason."
            yield CODE.finding(symbol.name, symbol.place, message, fix)
