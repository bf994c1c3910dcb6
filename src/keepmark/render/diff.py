"""`diff` as text, Markdown and JSON."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from keepmark.explain.diff import Change, Diff, FateChange, Group, Lone, Lones
from keepmark.graph.kinds import Edge
from keepmark.model.answers import Definition
from keepmark.model.fates import Cause
from keepmark.render.documents import definition_json
from keepmark.render.terminal import counted, printable, spans, styled

Quote = Callable[[str], str]  # makes a user's name safe to show

ACROSS_LTO = (
    "Only one of the builds used LTO: what it inlined or dropped is grouped, and the callers' sizes show it."
)
OPTIMISED = {
    Cause.INLINED.value: "inlined",
    Cause.LTO_DROPPED.value: "dropped by LTO",
    Cause.UNREFERENCED.value: "collected after LTO",
}
MARKUP = re.compile(r"[\\`*_~|<>\[\]&!#@$]")
NOTHING = "No symbol, size or mark changed."


def diff_lines(diff: Diff) -> Iterator[str]:
    for change in (diff.total, *diff.regions):
        yield f"{styled(change.name, 'bold')} {change.old:,} -> {change.new:,} bytes ({change.growth:+,})"
    yield from _remarks(diff)
    if diff.marks:
        yield from ("", styled("Marks whose fate changed", "bold"))
    for old, new in diff.marks:
        place = f"{new.file or new.object}:{f'{new.line}:' if new.line else ''}"
        yield printable(f"  {place} `{new.name}` {_fate(old)} -> {_fate(new)}")
        if new.fix:
            yield f"      {styled('fix:', 'green')} {printable(new.fix)}"
    for title, sign, lones in _both_ways(diff):
        yield from ("", styled(_heading(title, sign, lones), "bold"))
        for group in lones.groups:
            yield f"{sign * group.size:+12,}  {_reason(group, sign, printable)}"
            if sign > 0 and group.members == 1 and not group.is_optimised:
                continue  # the edge has named it
            yield from (
                f"{'':14}{lone.size:8,}  {_member(group, lone, sign, printable)}" for lone in group.largest
            )
            if hidden := group.members - len(group.largest):
                yield f"{'':24}... and {hidden:,} more"
        if lones.omitted_groups:
            yield f"{'':14}... and {counted(lones.omitted_groups, 'more group')}"
    if diff.changed:
        yield from ("", styled("Changed in size", "bold"))
    for change in diff.changed:
        yield f"{change.growth:+12,}  {printable(change.name)} ({change.old:,} -> {change.new:,})"
    if diff.omitted_changes:
        yield f"{'':14}... and {diff.omitted_changes:,} more"


def diff_markdown(diff: Diff) -> Iterator[str]:
    yield f"### Image size: {diff.total.new:,} bytes ({diff.total.growth:+,})"
    yield from _table("Size|Old:|New:|Change:", map(_change_cells, (diff.total, *diff.regions)))
    for remark in _remarks(diff):
        yield from ("", remark)
    if diff.marks:
        yield from ("", "#### Marks whose fate changed")
        yield from _table("Definition|Was|Is|Fix", map(_mark_cells, diff.marks))
    for title, sign, lones in _both_ways(diff):
        yield from ("", f"#### {_heading(title, sign, lones)}")
        yield from _table("Bytes:|Why|Symbols", (_group_cells(group, sign) for group in lones.groups))
        if lones.omitted_groups:
            yield from ("", f"And {counted(lones.omitted_groups, 'more group')}.")
    if diff.changed:
        yield from ("", "#### Changed in size")
        yield from _table("Name|Old:|New:|Change:", map(_change_cells, diff.changed))
    if diff.omitted_changes:
        yield from ("", f"And {diff.omitted_changes:,} more.")


def diff_json(diff: Diff) -> dict[str, Any]:
    def lone_json(lone: Lone) -> dict[str, Any]:
        via = lone.via
        return {
            "name": lone.name,
            "symbol": lone.symbol,
            "object": lone.object,
            "size": lone.size,
            "cause": lone.cause,
            "via": {"source": via.source, "target": via.target, "edge": via.edge, "roots": via.roots},
        }

    def change_json(change: Change) -> dict[str, Any]:
        return {"name": change.name, "old": change.old, "new": change.new, "delta": change.growth}

    return {
        "total": {"old": diff.total.old, "new": diff.total.new, "delta": diff.total.growth},
        "regions": list(map(change_json, diff.regions)),
        "marks": [
            {"name": new.name, "old": old and definition_json(old), "new": definition_json(new)}
            for old, new in diff.marks
        ],
        "appeared": list(map(lone_json, diff.appeared.largest)),
        "vanished": list(map(lone_json, diff.vanished.largest)),
        "changed": list(map(change_json, diff.changed)),
        "omitted": {
            "appeared": diff.appeared.members - len(diff.appeared.largest),
            "vanished": diff.vanished.members - len(diff.vanished.largest),
            "changed": diff.omitted_changes,
        },
    }


def _remarks(diff: Diff) -> Iterator[str]:
    if not (diff.marks or diff.appeared.members or diff.vanished.members or diff.changed):
        yield NOTHING
    elif diff.is_across_lto:
        yield ACROSS_LTO


def _both_ways(diff: Diff) -> list[tuple[str, int, Lones]]:
    ways = ("Appeared", +1, diff.appeared), ("Vanished", -1, diff.vanished)
    return [way for way in ways if way[2].members]


def _heading(title: str, sign: int, lones: Lones) -> str:
    return f"{title}: {counted(lones.members, 'symbol')}, {sign * lones.size:+,} bytes"


def _fate(definition: Definition | None) -> str:
    return f"{definition.fate} ({definition.cause})" if definition else "new"


def _reason(group: Group, sign: int, quote: Quote) -> str:
    first = group.largest[0]
    if group.is_optimised:
        return f"{'no longer' if sign > 0 else 'now'} {OPTIMISED[first.cause]}"
    source, target, edge, roots = first.via
    ends = " -> ".join(quote(name) for name in (source, target) if name is not None)
    kinds = roots or [edge] * (edge != Edge.REFERENCE.label)
    what = f"{'new' if sign > 0 else 'former'} {'root' if roots else 'edge'}"
    return f"{what}: {ends}{''.join(f' ({kind})' for kind in kinds)}"


def _member(group: Group, lone: Lone, sign: int, quote: Quote) -> str:
    return quote(lone.name) + (f" ({lone.cause})" if sign < 0 and not group.is_optimised else "")


def _table(headings: str, rows: Iterator[list[str]]) -> Iterator[str]:
    """A heading that ends with a colon has its column aligned to the right."""
    columns = headings.split("|")
    yield ""
    yield f"| {' | '.join(column.rstrip(':') for column in columns)} |"
    yield f"|{'|'.join('---:' if column.endswith(':') else '---' for column in columns)}|"
    yield from (f"| {' | '.join(cells)} |" for cells in rows)


def _change_cells(change: Change) -> list[str]:
    return [_code(change.name), f"{change.old:,}", f"{change.new:,}", f"{change.growth:+,}"]


def _mark_cells(change: FateChange) -> list[str]:
    old, new = change
    place = f"{new.file or new.object}{f':{new.line}' if new.line else ''}"
    return [f"{_code(new.name)} in {_code(place)}", _fate(old), f"**{_fate(new)}**", _prose(new.fix or "")]


def _group_cells(group: Group, sign: int) -> list[str]:
    names = ", ".join(_member(group, lone, sign, _code) for lone in group.largest)
    hidden = group.members - len(group.largest)
    return [
        f"{sign * group.size:+,}",
        _reason(group, sign, _code),
        names + f" and {hidden:,} more" * bool(hidden),
    ]


def _code(text: str) -> str:
    """A code span for a table's cell, fenced so that nothing in `text` can end either."""
    text = printable(text).replace("|", "\\|")
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " * (len(fence) > 1 or not text)
    return f"{fence}{padding}{text}{padding}{fence}"


def _prose(text: str) -> str:
    """A sentence of ours, which quotes code in backticks and may hold file names anywhere."""
    return "".join(
        _code(part) if is_code else MARKUP.sub(r"\\\g<0>", printable(part)) for part, is_code in spans(text)
    )
