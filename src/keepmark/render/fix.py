"""`fix` as text and JSON."""

from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import unified_diff

from keepmark.explain.build_systems import in_build_terms
from keepmark.gate.check import Check
from keepmark.mend.plan import Plan, Repair, State
from keepmark.mend.text import Replacement
from keepmark.mend.trial import edited
from keepmark.model.fixes import CompileOption, LinkOption
from keepmark.render.check import grouped
from keepmark.render.documents import Json
from keepmark.render.terminal import counted, printable, styled
from keepmark.render.text import code_tag, fix_line, place

OUTCOMES = {
    State.MENDED: "mended",
    State.EDITED: "edited",
    State.PROPOSED: "can be mended",
    State.TAKEN_BACK: "taken back",
    State.UNSAFE: "left for `--unsafe`",
    State.MANUAL: "left to you",
}


def unified(plan: Plan, repairs: Sequence[Repair], context: int = 3) -> Iterator[str]:
    """The edits as the printable lines of a unified diff."""
    for path, text in edited(plan, repairs).items():
        old, new = (each.removesuffix("\n").split("\n") for each in (plan.texts[path].text, text))
        for line in unified_diff(old, new, path, path, n=context, lineterm=""):
            yield "\t".join(map(printable, line.removesuffix("\r").split("\t")))


def diff_lines(plan: Plan, repairs: Sequence[Repair]) -> Iterator[str]:
    for line in unified(plan, repairs):
        colour = {"+": "green", "-": "red"}.get(line[0])
        yield styled(line, colour) if colour and "\t" not in line else line


def fix_lines(check: Check, repairs: Sequence[Repair], remainder: str) -> Iterator[str]:
    """`remainder` says what is still wrong with a build in which all was mended."""
    by_finding, images = {each.finding: each for each in repairs}, {each.name: each for each in check.checked}
    for state in State:
        for group in grouped(each.finding for each in repairs if each.state is state):
            first, repair = group[0], by_finding[group[0]]
            what = f"`{first.name}`" + f" and {len(group) - 1:,} more" * (len(group) > 1)
            outcome = OUTCOMES[state] + f", since {repair.obstacle}" * bool(repair.obstacle)
            yield f"{place(first.file, first.line)} {printable(f'{what}: {outcome}')} {code_tag(first.code)}"
            if state not in (State.MENDED, State.EDITED) or repair.options:
                yield fix_line(first.fix)
            image = images.get(first.image or "")
            for option in repair.options:
                if image and (line := in_build_terms(image.symtab, option)):
                    yield f"    {printable(line)}"
    counts = Counter(each.state for each in repairs)
    outcomes = ", ".join(f"{counts[each]:,} {OUTCOMES[each]}" for each in OUTCOMES if counts[each])
    yield counted(len(repairs), "error") + (f": {outcomes}." if outcomes else ".")
    if any(each.options for each in repairs):
        yield "keepmark does not edit build files: add those options, and build again."
    elif counts[State.EDITED]:
        yield "Build again to try the edits. `keepmark fix -- COMMAND` does that itself."
    if remainder:
        yield remainder


def fix_json(plan: Plan, repairs: Sequence[Repair]) -> Json:
    return {"fixes": [_repair_json(plan, each) for each in repairs]}


def _repair_json(plan: Plan, repair: Repair) -> Json:
    finding = repair.finding
    links = (each for each in repair.options if isinstance(each, LinkOption))
    compiles = (each for each in repair.options if isinstance(each, CompileOption))
    return {
        "code": finding.code,
        "name": finding.name,
        "image": finding.image,
        "fix": finding.fix,
        "state": repair.state,
        "obstacle": repair.obstacle or None,
        "edits": [_edit_json(plan, each) for each in repair.replacements],
        "link": [{"replace": each.replace, "with": list(each.words)} for each in links],
        "compile": [{"file": each.source, "add": list(each.words)} for each in compiles],
    }


def _edit_json(plan: Plan, edit: Replacement) -> Json:
    """The line and the column count from 1, in the file as it was before any edit."""
    source = plan.texts[edit.path]
    return {
        "file": edit.path,
        "line": source.line_of(edit.start),
        "column": source.column_of(edit.start),
        "old": source.text[edit.start : edit.end],
        "new": edit.text,
    }
