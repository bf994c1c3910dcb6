"""What `stack` prints."""

from collections.abc import Iterator

from keepmark.model.stack import StackChange, StackRow, Stacks, Total
from keepmark.render.documents import Json
from keepmark.render.terminal import printable

CONTEXTS = {"handler": "(pushed by the hardware)", "task": "(left by an interrupt or a switch of tasks)"}


def stack_lines(stacks: Stacks, shows_paths: bool) -> Iterator[str]:
    yield f"{'worst':>9}  {'frame':>6}  {'kind':8}  name"
    for row in stacks.rows:
        yield printable(f"{figure(row):>9}  {row.frame:>6,}  {row.kind:8}  {row.name}")
        yield from map(printable, _path_lines(row) if shows_paths else ())
    if sentence := main_stack(stacks):
        yield from ("", sentence)
    rows_by_gap: dict[tuple[str, str], tuple[dict[str, None], dict[str, None]]] = {}
    for row in stacks.rows:
        for gap in row.unbounded:
            places, names = rows_by_gap.setdefault((gap.message, gap.fix), ({}, {}))
            places[f"{gap.file}:{gap.line}" if gap.file else f"{gap.address:#010x}"] = names[row.name] = None
    for (message, fix), (places, names) in rows_by_gap.items():
        yield ""
        yield printable(f"No bound for {', '.join(names)}:")
        yield printable(f"  {message} ({', '.join(places)}).")
        yield printable(f"  {fix}")


def main_stack(stacks: Stacks) -> str:
    if not stacks.all_nested or not any(each.kind == "handler" for each in stacks.rows):
        return ""
    return (
        f"The main stack takes {figure(stacks.one_interrupt)} bytes with one interrupt at a time, "
        f"and {figure(stacks.all_nested)} if they all nest."
    )


def figure(total: StackRow | Total | None) -> str:
    if not total:
        return "none"
    return f"{total.worst:,}" if total.bounded else f">= {total.worst:,}"


def _path_lines(row: StackRow) -> Iterator[str]:
    if row.context:
        yield f"{row.context:>17,}{'':14}{CONTEXTS[row.kind]}"
    for step in row.path:
        place = f"  {step.file}:{step.line}" * bool(step.file)
        yield f"{step.frame:>17,}{'':14}{step.name}{place}"
        if step.recursion:
            yield f"{step.recursion:>17,}{'':14}(further turns of the recursion)"


def stack_json(stacks: Stacks) -> Json:
    return {
        "rows": list(map(_row_json, stacks.rows)),
        "one_interrupt": _total_json(stacks.one_interrupt),
        "all_nested": _total_json(stacks.all_nested),
    }


def change_line(change: StackChange) -> str:
    where = f", mostly in {change.function}" * (change.function not in (None, change.name))
    return printable(
        f"{change.delta:+12,}  {change.name} ({figure(change.old)} -> {figure(change.new)}){where}"
    )


def change_json(change: StackChange) -> Json:
    name, old, new, function = change
    return {
        "name": name,
        "old": _total_json(old),
        "new": _total_json(new),
        "delta": change.delta,
        "function": function,
    }


def _total_json(total: Total | None) -> Json | None:
    return {"worst": total.worst, "bounded": total.bounded} if total else None


def _row_json(row: StackRow) -> Json:
    return {
        "name": row.name,
        "kind": row.kind,
        "frame": row.frame,
        "worst": row.worst,
        "bounded": row.bounded,
        "context": row.context,
        "path": [
            {"name": name, "frame": frame, "file": file, "line": line, "recursion": recursion}
            for name, frame, file, line, recursion in row.path
        ],
        "unbounded": [
            {
                "reason": each.reason,
                "function": each.function,
                "address": each.address,
                "file": each.file,
                "line": each.line,
                "message": each.message,
                "fix": each.fix,
            }
            for each in row.unbounded
        ],
    }
