"""Reading a chain back out of a marking. Needs no numpy, so that `why` starts quickly."""

from typing import Protocol, SupportsIndex

from keepmark.errors import KeepmarkError
from keepmark.graph.kinds import NO_NODE


class Parents(Protocol):
    def __getitem__(self, node: int, /) -> SupportsIndex: ...
    def __len__(self) -> int: ...


def path_to(node: int, parent: Parents) -> list[int]:
    """The nodes from a root to `node`, both included."""
    path = [node]
    while (node := int(parent[node])) != NO_NODE:
        path.append(node)
        if len(path) > len(parent):
            raise KeepmarkError("a chain runs in a circle")
    return path[::-1]
