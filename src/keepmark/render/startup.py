"""What `startup` prints."""

from collections.abc import Iterator, Sequence

from keepmark.model.startup import Action, Boot, Handler
from keepmark.render.documents import Json
from keepmark.render.terminal import counted, printable


def boot_lines(boot: Boot, shows_all: bool) -> Iterator[str]:
    yield printable(f"{boot.processor}, from `{boot.start}`:")
    yield from _table([(each.kind, each.name, extent(each), doer(each)) for each in boot.actions])
    yield printable(f"After {counted(boot.instructions, 'instruction')}, the run stops {boot.stop}.")
    if boot.vector_table is None:
        return
    yield ""
    yield f"Vector table at {boot.vector_table:#010x}, with the stack at {boot.stack or 0:#010x}:"
    shown = [each for each in boot.vectors if shows_all or is_notable(each)]
    yield from _table(
        [(f"{each.slot:3}", each.exception, each.handler or "-", state(each)) for each in shown]
    )
    if hidden := len(boot.vectors) - len(shown):
        yield f"`--all` lists {hidden:,} more that are empty or have a default handler."


def is_notable(vector: Handler) -> bool:
    return vector.is_enabled or bool(vector.handler and not vector.is_default)


def extent(action: Action) -> str:
    if action.size is None:
        return f"listed at {action.address:#010x}"
    source = "" if action.source is None else f", from {action.source:#010x}"
    return f"{counted(action.size, 'byte')} at {action.address:#010x}{source}"


def doer(action: Action) -> str:
    return f"by {action.function}" + f" ({action.file}:{action.line})" * bool(action.file)


def state(vector: Handler) -> str:
    return ", ".join(["default"] * vector.is_default + ["enabled"] * vector.is_enabled)


def _table(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    rows = [list(map(printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "  " + "  ".join(map(str.ljust, row, widths)).rstrip()


def boot_json(boot: Boot) -> Json:
    return {
        "processor": boot.processor,
        "start": boot.start,
        "actions": [
            {
                "kind": each.kind,
                "name": each.name,
                "address": each.address,
                "size": each.size,
                "source": each.source,
                "function": each.function,
                "file": each.file,
                "line": each.line,
            }
            for each in boot.actions
        ],
        "instructions": boot.instructions,
        "stop": boot.stop,
        "is_complete": boot.is_complete,
        "vector_table": boot.vector_table,
        "stack": boot.stack,
        "vectors": [
            {
                "slot": each.slot,
                "exception": each.exception,
                "handler": each.handler,
                "address": each.address,
                "is_default": each.is_default,
                "is_enabled": each.is_enabled,
            }
            for each in boot.vectors
        ],
    }
