"""`size --tree` as text, JSON and CSV."""

from collections.abc import Iterator
from typing import Any

from keepmark.model.sizes import Branch, BranchKind, Tree
from keepmark.render.sizes import csv_text
from keepmark.render.terminal import printable, styled


def tree_lines(tree: Tree) -> Iterator[str]:
    width = max(len(f"{tree.total:,}"), len("bytes"))

    def line(size: int, level: int, text: str) -> str:
        return f"{size:{width},}  {size / max(tree.total, 1):6.1%}  {'  ' * level}{text}"

    def below(parent: Tree | Branch, level: int) -> Iterator[str]:
        for each in parent.children:
            slash = "/" * (each.kind is BranchKind.DIRECTORY and not each.name.endswith("/"))
            yield line(each.size, level, printable(each.name) + slash)
            yield from below(each, level + 1)
        if parent.children and parent.omitted.rows:
            yield styled(line(parent.omitted.size, level, f"... {parent.omitted.rows:,} more"), "dim")

    yield styled(f"{'bytes':>{width}}  {'%':>6}  in {tree.root}", "bold")
    yield line(tree.total, 0, printable(tree.region or "total"))
    yield from below(tree, 1)


def tree_json(parent: Tree | Branch) -> dict[str, Any]:
    return parent._asdict() | {
        "children": list(map(tree_json, parent.children)),
        "omitted": parent.omitted._asdict(),
    }


def tree_csv(tree: Tree) -> str:
    def rows(parent: Tree | Branch, level: int) -> Iterator[list[object]]:
        for each in parent.children:
            yield [level, each.name, each.kind, each.size]
            yield from rows(each, level + 1)

    return csv_text([["level", "name", "kind", "size"], *rows(tree, 1)])
