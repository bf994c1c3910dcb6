"""Reading a chain back out of a marking. Needs no numpy, so that `why` starts quickly."""

from collections.abc import Container
from typing import Protocol, SupportsIndex

from keepmark.errors import KeepmarkError
from keepmark.graph.kinds import NO_NODE


class Parents(Protocol):
    def __getitem__(self, node: int, /) -> SupportsIndex: ...
    def __len__(self) -> int: ...


def path_to(node: int, parent: Parents, above: Container[int] = (NO_NODE,)) -> list[int]:
    """The nodes from a root to `node`, both included; or only those below the nearest that is in `above`."""
    path = [node]
    while (node := int(parent[node])) not in above:
        path.append(node)
        if len(path) > len(parent):
            raise KeepmarkError("a chain runs in a circle")
    return path[::-1]
