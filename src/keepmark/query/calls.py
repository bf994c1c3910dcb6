"""Which tree of chains to tell: the linker's, or one that follows the calls within sections too.

The second is worked out from the image when a chain first needs it, and is then kept in the cache. Needs no
numpy otherwise.
"""

import os
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property

from keepmark.errors import KeepmarkError
from keepmark.graph.kinds import NO_NODE, WEAK_ROOTS, Edge
from keepmark.record import cache, codec, container
from keepmark.record.reader import Record
from keepmark.record.schema import CallTable, NodeTable, ReferrerTable
from keepmark.version import __version__

# In a link with more edges than this, a plain question must stay much faster than linking again.
LARGE_LINK_EDGES = 200_000


class Calls:
    def __init__(self, record: Record) -> None:
        self._record = record
        self.can_follow = record.has_image and record.part(codec.ADDRESSES) is not None
        self.is_worth_following = len(record.referrers.referrer) <= LARGE_LINK_EDGES

    def tree_for(self, nodes: Iterable[int]) -> NodeTable | CallTable:
        """The `cause`, `parent` and `edge` that give the best chains to these kept nodes."""
        tree, seen = self._record.nodes, {NO_NODE}
        for node in nodes if self._follows else ():
            while node not in seen:
                if self.shares_section(node, tree):
                    return self._found[0]
                seen.add(node)
                node = tree.parent[node]
        return tree

    def shares_section(self, node: int, tree: NodeTable | CallTable) -> bool:
        """Whether a tree reaches the node only as a neighbour, and not as part of a section wanted whole."""
        if tree.edge[node] != Edge.SAME_SECTION:
            return False
        return tree.edge[tree.parent[node]] in (Edge.SAME_SECTION, Edge.REFERENCE)

    def uses_along(self, path: Sequence[int]) -> ReferrerTable | None:
        """The edges by which the program uses things, if this chain follows only those and needs them."""
        record = self._record
        if not self._follows or all(node < len(record.sections.file) for node in path):
            return None
        tree = self.tree_for(path[-1:])
        pieces = (node for node in path if node >= len(record.sections.file))
        is_used = tree.cause[path[0]] not in WEAK_ROOTS
        return (
            self._found[1]
            if is_used and not any(self.shares_section(node, tree) for node in pieces)
            else None
        )

    def callers(self, node: int) -> list[int]:
        """Those that refer to it with no relocation."""
        is_piece = node >= len(self._record.sections.file)
        return sorted({source for source, _ in self._sites(node)}) if is_piece and self._follows else []

    def offsets(self, source: int, target: int) -> list[int]:
        """Where in its section such a caller refers to the target. None is known until one was asked for."""
        return (
            [offset for each, offset in self._sites(target) if each == source]
            if "_found" in vars(self)
            else []
        )

    @property
    def _follows(self) -> bool:
        return self.can_follow and self.is_worth_following

    def _sites(self, node: int) -> list[tuple[int, int]]:
        table = self._found[0]
        rows = range(bisect_left(table.target, node), bisect_right(table.target, node))
        return [(table.source[row], table.offset[row]) for row in rows]

    @cached_property
    def _found(self) -> tuple[CallTable, ReferrerTable]:
        record = self._record
        # A stripped copy shares the record of its original, and may show fewer calls.
        image = os.stat(record.image_path)
        key = f"{record.container.checksum:016x}-{image.st_size}-{image.st_mtime_ns}-{__version__}-calls"
        entry = cache.image_entry(key)
        with suppress(OSError, KeepmarkError):  # It is missing or damaged.
            os.utime(entry)
            stored = container.Container(entry)
            return codec.CALLS.read(stored), codec.REFERRERS.read(stored)
        from keepmark.analysis.calls import find_calls

        (table, uses), draft = find_calls(record), container.Draft()
        codec.REFERRERS.write(draft, uses)
        codec.CALLS.write(draft, table)
        with suppress(OSError, KeepmarkError):  # A full cache only makes the next question slower.
            os.makedirs(os.path.dirname(entry), exist_ok=True)
            cache.trim(cache.limit())
            container.write(entry, {}, draft)
        return table, uses
