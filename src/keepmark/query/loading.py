"""Why an archive's member was loaded, and what would stop that. Needs no numpy."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

from keepmark.graph.kinds import NO_NODE, Need
from keepmark.graph.upstream import Pair, Upstream
from keepmark.model.answers import Load
from keepmark.objects.traits import NO_ROW
from keepmark.query.lines import Lines
from keepmark.query.nodes import KeptNodes
from keepmark.query.symtab import Symtab, shown_path
from keepmark.record import codec
from keepmark.record.schema import LoadTable


def loaded_by(symtab: Symtab, nodes: KeptNodes, lines: Lines, file: int) -> list[Load]:
    """A shortest chain of needs that ends in a member. Empty for an object, or in an older record."""
    record, chain = symtab.record, []
    table = record.part(codec.LOADING)
    while table and file < len(record.files) and (row := table.first_need[file]) != NO_ROW:
        kind, source, definition = Need(table.kind[row]), table.source[row], table.definition[row]
        if kind is Need.GIVEN and record.files[file].member is None:
            break
        user = table.referrer[row]
        load = Load(
            record.files[file].label,
            kind.label,
            None if definition == NO_ROW else symtab.name_of(definition),
            record.files[user].label if user < len(record.files) else None,
        )
        if source != NO_NODE:
            sites = lines.of(source, record.definitions.node[definition])
            place = sites[0][:2] if sites else nodes.source(source)
            load = load._replace(source=nodes.step(source).name, file=place[0], line=place[1])
        chain.append(load._replace(file=load.file or source_of(symtab, user)))
        file = user
    return chain[::-1]


def source_of(symtab: Symtab, file: int) -> str | None:
    units = symtab.units.get(file, [])
    return shown_path(units[0].source, units[0].directory) if len(units) == 1 else None


class Unloading:
    """Cuts in the graph of loading, told as the cuts of garbage collection are: by source and target node.

    The source is `top` for an option or a script, and `top + 1 + FILE` where a file names a symbol and no
    reference to it is known.
    """

    def __init__(self, symtab: Symtab, nodes: KeptNodes, table: LoadTable, steps: float) -> None:
        self._record, self._nodes, self._table = symtab.record, nodes, table
        self._top = len(self._record.nodes.section)
        self._upstream = Upstream(
            table._replace(kind=range(len(table.kind))), steps
        )  # an edge's kind is its row
        self._cuts: dict[frozenset[int], set[Pair] | None] = {}
        self._held: dict[int, set[Pair]] = {}

    @cached_property
    def held_nodes(self) -> frozenset[int]:
        return frozenset(self._table.held_target)

    def held_by(self, member: int) -> set[Pair]:
        """The edges that keep a member's sections only because it is loaded: roots and weak references."""
        if member not in self._held:
            table = self._table
            rows = slice(table.first_held[member], table.first_held[member + 1])
            self._held[member] = set(zip(table.held_source[rows], table.held_target[rows], strict=True))
        return self._held[member]

    def cut_for(self, members: Collection[int]) -> set[Pair] | None:
        """The last references by which these are loaded; None if the user cannot stop that."""
        if (key := frozenset(members)) not in self._cuts:
            self._cuts[key] = self._nearest_cut(key)
        return self._cuts[key]

    def companions(self, source: int, target: int) -> set[Pair]:
        """The references from the same node that load the same member."""
        rows = (row for _, row in self._upstream.entering(self._nodes.file(target)))
        return set(filter(None, (self._pair(row) for row in rows if self._table.source[row] == source)))

    def needs_of(self, nodes: Collection[int]) -> set[Pair]:
        """Every reference that loads a member for one of these nodes, even from code that is collected."""
        members = set(map(self._nodes.file, nodes))
        pairs = (self._pair(row) for member in members for _, row in self._upstream.entering(member))
        return {pair for pair in pairs if pair and pair[1] in nodes}

    def unloaded_by(self, cut: set[Pair]) -> set[int]:
        members = {self._nodes.file(target) for _, target in cut}
        severed = {pair for member in members for pair in self._severed(member, cut)}
        return self._upstream.freed_by(severed) if severed else set()

    def _nearest_cut(self, members: Collection[int]) -> set[Pair] | None:
        found: defaultdict[Pair, set[Pair]] = defaultdict(set)

        def can_cut(user: int, member: int, row: int) -> bool:
            if pair := self._removable(row):
                found[user, member].add(pair)
            return pair is not None

        cut = self._upstream.nearest_cut(members, can_cut)
        return None if cut is None else {pair for files in cut for pair in found[files]}

    def _severed(self, member: int, cut: set[Pair]) -> Iterator[Pair]:
        """The files that lose all their needs for a member."""
        remains: defaultdict[int, bool] = defaultdict(bool)
        for user, row in self._upstream.entering(member):
            remains[user] = remains[user] or self._pair(row) not in cut
        return ((user, member) for user, is_left in remains.items() if not is_left)

    def _removable(self, row: int) -> Pair | None:
        table, source = self._table, self._table.source[row]
        if table.kind[row] == Need.REFERENCE:
            user = table.referrer[row]
            is_users = user not in self._record.system_files and user not in self._nodes.vendor_files
            return (
                self._pair(row)
                if is_users and (source == NO_NODE or self._nodes.is_cuttable(source))
                else None
            )
        return self._pair(row)

    def _pair(self, row: int) -> Pair | None:
        table = self._table
        if table.kind[row] not in (Need.REFERENCE, Need.OPTION, Need.SCRIPT):
            return None
        source, target = table.source[row], self._record.definitions.node[table.definition[row]]
        if table.kind[row] != Need.REFERENCE:
            return self._top, target
        return self._top + 1 + table.referrer[row] if source == NO_NODE else source, target
