"""`diff` as text, Markdown and JSON."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from keepmark.explain.wording import in_bytes, quoted, short_path
from keepmark.graph.kinds import Edge
from keepmark.model.answers import Definition
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Cause
from keepmark.model.sizes import Change, Diff, Excess, FateChange, Group, Groups, Lone, RegionChange
from keepmark.model.stack import StackChange
from keepmark.render import stack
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
UNLOADED = "Changed in the file, outside what is loaded"
DEPTHS = "Changed in stack depth"
MOST_EXPORTS = 20
MARKUP = re.compile(r"[\\`*_~|<>\[\]&!#@$]")


def diff_lines(diff: Diff) -> Iterator[str]:
    for change in _sizes(diff):
        old_size, new_size, delta = _figures(change)
        yield f"{styled(change.name, 'bold')} {old_size} -> {new_size} bytes ({delta})"
    yield from remarks(diff, printable)
    if diff.marks:
        yield from ("", styled("Marks whose fate changed", "bold"))
    for _, old, new in diff.marks:
        place = f"{new.file or new.object}:{f'{new.line}:' if new.line else ''}"
        yield printable(f"  {place} `{new.name}` {_fate(old)} -> {_fate(new)}")
        if new.fix:
            yield f"      {styled('fix:', 'green')} {printable(new.fix)}"
    for title, sign, lones in _both_ways(diff):
        yield from ("", styled(_heading(title, sign, lones), "bold"))
        for group in lones.groups:
            yield f"{sign * group.size:+12,}  {reason(group, sign, printable)}"
            if sign > 0 and group.members == 1 and not group.is_optimised:
                continue  # the edge has named it
            yield from (
                f"{'':14}{lone.size:8,}  {_member(group, lone, sign, printable)}" for lone in group.largest
            )
            if hidden := group.members - len(group.largest):
                yield f"{'':24}... and {hidden:,} more"
        if lones.omitted:
            yield f"{'':14}... and {counted(lones.omitted, 'more group')}"
    if diff.changed:
        yield from ("", styled(_changes_heading(diff), "bold"))
    yield from map(_change_line, diff.changed)
    if diff.omitted.changed:
        yield f"{'':14}... and {diff.omitted.changed:,} more"
    if diff.unloaded:
        yield from ("", styled(UNLOADED, "bold"))
    yield from map(_change_line, diff.unloaded)
    yield from ("", styled(DEPTHS, "bold"), *map(stack.change_line, diff.stack)) if diff.stack else ()
    for excess in diff.exceeded:
        yield f"{styled('error:', 'red')} {_excess(excess, printable)}"


def _sizes(diff: Diff) -> list[RegionChange]:
    """The total, and the regions that either side may use."""
    return [RegionChange(*diff.total[:3]), *(each for each in diff.regions if (each.old, each.new) != (0, 0))]


def _change_line(change: Change) -> str:
    return f"{change.delta:+12,}  {printable(change.name)} ({change.old:,} -> {change.new:,})"


def diff_markdown(diff: Diff) -> Iterator[str]:
    yield f"### Image size: {diff.total.new:,} bytes ({diff.total.delta:+,})"
    yield from _table("Size|Old:|New:|Change:", map(_change_cells, _sizes(diff)))
    for excess in diff.exceeded:
        yield from ("", f"**Error:** {_excess(excess, _code)}.")
    for remark in remarks(diff, _code):
        yield from ("", remark)
    if diff.marks:
        yield from ("", "#### Marks whose fate changed")
        yield from _table("Definition|Was|Is|Fix", map(_mark_cells, diff.marks))
    for title, sign, lones in _both_ways(diff):
        yield from ("", f"#### {_heading(title, sign, lones)}")
        yield from _table("Bytes:|Why|Symbols", (_group_cells(group, sign) for group in lones.groups))
        if lones.omitted:
            yield from ("", f"And {counted(lones.omitted, 'more group')}.")
    if diff.changed:
        yield from ("", f"#### {_changes_heading(diff)}")
        yield from _table("Name|Old:|New:|Change:", map(_change_cells, diff.changed))
    if diff.omitted.changed:
        yield from ("", f"And {diff.omitted.changed:,} more.")
    if diff.unloaded:
        yield from ("", f"#### {UNLOADED}")
        yield from _table("Name|Old:|New:|Change:", map(_change_cells, diff.unloaded))
    if diff.stack:
        yield from ("", f"#### {DEPTHS}")
        yield from _table("Name|Old:|New:|Change:|Mostly in", map(_depth_cells, diff.stack))


def diff_json(diff: Diff) -> dict[str, Any]:
    def lone_json(lone: Lone) -> dict[str, Any]:
        return {
            "name": lone.name,
            "symbol": lone.symbol,
            "object": lone.object,
            "size": lone.size,
            "cause": lone.cause,
            "via": lone.via._asdict(),
        }

    def change_json(change: Change | RegionChange) -> dict[str, Any]:
        return {"name": change.name, "old": change.old, "new": change.new, "delta": change.delta}

    def groups_json(lones: Groups) -> dict[str, Any]:
        groups = [
            {
                "is_optimised": each.is_optimised,
                "members": each.members,
                "size": each.size,
                "largest": list(map(lone_json, each.largest)),
            }
            for each in lones.groups
        ]
        return {"members": lones.members, "size": lones.size, "groups": groups, "omitted": lones.omitted}

    return {
        "by": diff.by,
        "region": diff.region,
        "total": {"old": diff.total.old, "new": diff.total.new, "delta": diff.total.delta},
        "regions": list(map(change_json, diff.regions)),
        "marks": [
            {"name": new.name, "old": old and definition_json(old), "new": definition_json(new)}
            for _, old, new in diff.marks
        ],
        "appeared": list(map(lone_json, diff.appeared)),
        "vanished": list(map(lone_json, diff.vanished)),
        "appeared_by_edge": groups_json(diff.appeared_by_edge),
        "vanished_by_edge": groups_json(diff.vanished_by_edge),
        "changed": [
            change_json(each) | {"symbol": each.symbol, "object": each.object} for each in diff.changed
        ],
        "omitted": {
            "appeared": diff.omitted.appeared,
            "vanished": diff.omitted.vanished,
            "changed": diff.omitted.changed,
        },
        "moved": [each._asdict() for each in diff.moved],
        "exports_added": diff.exports_added,
        "exports_removed": diff.exports_removed,
        "unloaded": list(map(change_json, diff.unloaded)),
        "stack": None if diff.stack is None else list(map(stack.change_json, diff.stack)),
        "left_out": diff.left_out,
        "is_across_lto": diff.is_across_lto,
        "exceeded": [{"name": name, "delta": delta, "limit": limit} for name, delta, limit in diff.exceeded],
    }


def remarks(diff: Diff, quote: Quote) -> Iterator[str]:
    if diff.region:
        yield f"Only bytes in {quote(diff.region)} are listed."
    if not (
        diff.marks
        or diff.appeared
        or diff.vanished
        or diff.changed
        or diff.moved
        or diff.exports_added
        or diff.exports_removed
    ):
        kinds = (
            ["symbol"] * (diff.by == "symbol") + ["size"] + ["mark"] * (diff.evidence != EvidenceKind.IMAGE)
        )
        listed = " or ".join(filter(None, (", ".join(kinds[:-1]), kinds[-1])))
        yield f"No {listed} changed{' in what is loaded' * bool(diff.unloaded)}."
    elif diff.is_across_lto and diff.by == "symbol":
        yield ACROSS_LTO
    for what, names in ("No longer exported", diff.exports_removed), ("Newly exported", diff.exports_added):
        if names:
            more = f" and {len(names) - MOST_EXPORTS:,} more" * (len(names) > MOST_EXPORTS)
            yield f"{what}: {', '.join(map(quote, names[:MOST_EXPORTS]))}{more}."
    for name, size, old, new in diff.moved:
        was, now = (" and ".join(map(quote, each)) or "no region" for each in (old, new))
        yield f"{quote(name)} ({in_bytes(size)}) was in {was}, and is now in {now}."
    yield from diff.left_out


def _changes_heading(diff: Diff) -> str:
    return "Changed in size" + f", by {diff.by}" * (diff.by != "symbol")


def _excess(excess: Excess, quote: Quote) -> str:
    return f"{quote(excess.name)} grew by {in_bytes(excess.delta)}, past the limit of {excess.limit:,}"


def _both_ways(diff: Diff) -> list[tuple[str, int, Groups]]:
    ways = ("Appeared", +1, diff.appeared_by_edge), ("Vanished", -1, diff.vanished_by_edge)
    return [way for way in ways if way[2].members]


def _heading(title: str, sign: int, lones: Groups) -> str:
    return f"{title}: {counted(lones.members, 'symbol')}, {sign * lones.size:+,} bytes"


def _fate(definition: Definition | None) -> str:
    return f"{definition.fate} ({definition.cause})" if definition else "new"


def reason(group: Group, sign: int, quote: Quote) -> str:
    first = group.largest[0]
    if group.is_optimised:
        return f"{'no longer' if sign > 0 else 'now'} {OPTIMISED[first.cause]}"
    source, target, edge, roots, file, line = first.via
    ends = " -> ".join(quote(name) for name in (source, target) if name is not None)
    kinds = roots or [edge] * (edge != Edge.REFERENCE.label)
    what = f"{'new' if sign > 0 else 'former'} {'root' if roots else 'edge'}"
    where = f", at {quote(f'{short_path(file)}:{line}')}" if file else ""
    return f"{what}: {ends}{''.join(f' ({kind})' for kind in kinds)}{where}"


def _member(group: Group, lone: Lone, sign: int, quote: Quote) -> str:
    is_told = sign < 0 and not group.is_optimised and lone.cause != "unknown"
    return quote(lone.name) + (f" ({lone.cause})" if is_told else "")


def _table(headings: str, rows: Iterator[list[str]]) -> Iterator[str]:
    """A heading that ends with a colon has its column aligned to the right."""
    columns = headings.split("|")
    yield ""
    yield f"| {' | '.join(column.rstrip(':') for column in columns)} |"
    yield f"|{'|'.join('---:' if column.endswith(':') else '---' for column in columns)}|"
    yield from (f"| {' | '.join(cells)} |" for cells in rows)


def _change_cells(change: Change | RegionChange) -> list[str]:
    return [_code(change.name), *_figures(change)]


def _depth_cells(change: StackChange) -> list[str]:
    figures = stack.figure(change.old), stack.figure(change.new), f"{change.delta:+,}"
    return [_code(change.name), *figures, _code(change.function) if change.function else ""]


def _figures(change: Change | RegionChange) -> list[str]:
    """The old size, the new size and the growth."""
    figures = (change.old, ","), (change.new, ","), (change.delta, "+,")
    return ["unknown" if figure is None else format(figure, style) for figure, style in figures]


def _mark_cells(change: FateChange) -> list[str]:
    _, old, new = change
    place = f"{new.file or new.object}{f':{new.line}' if new.line else ''}"
    return [f"{_code(new.name)} in {_code(place)}", _fate(old), f"**{_fate(new)}**", _prose(new.fix or "")]


def _group_cells(group: Group, sign: int) -> list[str]:
    names = ", ".join(_member(group, lone, sign, _code) for lone in group.largest)
    hidden = group.members - len(group.largest)
    return [
        f"{sign * group.size:+,}",
        reason(group, sign, _code),
        names + f" and {hidden:,} more" * bool(hidden),
    ]


def _code(text: str) -> str:
    """A code span for a table's cell, fenced so that nothing in `text` can end either."""
    return quoted(printable(text).replace("|", "\\|"))


def _prose(text: str) -> str:
    """A sentence of ours, which quotes code in backticks and may hold file names anywhere."""
    return "".join(
        _code(part) if is_code else MARKUP.sub(r"\\\g<0>", printable(part)) for part, is_code in spans(text)
    )
