"""What became of a definition, and at which stage."""

from keepmark.demangle import earlier_names
from keepmark.graph.kinds import UNREACHED
from keepmark.link.facts import NameTrait, State, bounds_of
from keepmark.model.fates import Cause
from keepmark.objects.traits import NO_ROW
from keepmark.query.symtab import SymbolRef, Symtab

CAUSES_OF_STATES = {
    State.KEPT: Cause.UNREFERENCED,  # a constant that the linker dropped from a section that it kept
    State.COLLECTED: Cause.UNREFERENCED,
    State.BOUNDS_ONLY: Cause.START_STOP_GC,
    State.DISCARDED: Cause.SCRIPT_DISCARD,
    State.DUPLICATE: Cause.OVERRIDDEN,
    State.NOT_LOADED: Cause.MEMBER_NOT_LOADED,
    State.LOST_UNEXPLAINED: Cause.UNEXPLAINED,
    State.LTO_DROPPED: Cause.LTO_DROPPED,
    State.LTO_INLINED: Cause.INLINED,
    State.LTO_UNTRACED: Cause.UNEXPLAINED,
}


def remoteness(loss: Cause | None) -> int:
    """Of several definitions of a name, the least remote speaks for it."""
    return {None: 0, Cause.OVERRIDDEN: 2, Cause.MEMBER_NOT_LOADED: 3}.get(loss, 1)


class Fates:
    def __init__(self, symtab: Symtab) -> None:
        self._symtab = symtab
        self._record = symtab.record

    def loss(self, sym: SymbolRef) -> Cause | None:
        """Why it was lost, or None if it was kept."""
        if sym.row == NO_ROW:
            return self._loss_before_linking(sym)
        record, row = self._record, sym.row
        state = State(record.sections.state[record.section_of(row)])
        winner = record.definitions.winner[row]
        if state == State.KEPT_UNEXPLAINED and (winner == NO_ROW or self._is_disputed_loss(winner)):
            return None  # the linker chose this one, where our model chose another or none
        if state != State.NOT_LOADED and winner != row:
            return Cause.OVERRIDDEN
        is_reached = record.nodes.cause[record.definitions.node[row]] != UNREACHED
        if state == State.KEPT_UNEXPLAINED or (state == State.KEPT and is_reached):
            return None
        cause = CAUSES_OF_STATES[state]
        if cause in (Cause.UNREFERENCED, Cause.LTO_DROPPED) and sym.marked and sym.marked.is_folded:
            return Cause.FOLDED
        # The optimiser removes a constructor only by running it, or on finding that it does nothing.
        if cause is Cause.LTO_DROPPED and sym.runs_by_itself:
            return Cause.FOLDED
        # The compiler may have inlined it before LTO, which then saw no use of it.
        callers = sym.marked.callers if sym.marked and cause is Cause.LTO_DROPPED else ()
        if callers and self._loss_of_callers(sym, callers) is Cause.INLINED:
            return Cause.INLINED
        if cause in (Cause.UNREFERENCED, Cause.START_STOP_GC) and self._ignored_mark_would_keep(sym):
            return Cause.ATTRIBUTE_IGNORED
        return cause

    def _is_disputed_loss(self, row: int) -> bool:
        return self._record.sections.state[self._record.section_of(row)] == State.LOST_UNEXPLAINED

    def _loss_before_linking(self, sym: SymbolRef) -> Cause:
        marked = sym.marked
        cause = Cause(marked.loss) if marked and marked.loss else Cause.UNEXPLAINED
        # GCC can still list it after inlining its last call.
        if marked and marked.callers and not marked.loss:
            cause = Cause.INLINED
        if cause in (Cause.INLINED, Cause.FOLDED) and not self._record.files[sym.file].is_loaded:
            return Cause.MEMBER_NOT_LOADED
        if cause is Cause.INLINED and marked and marked.callers:
            return self._loss_of_callers(sym, marked.callers)
        return cause

    def _loss_of_callers(self, sym: SymbolRef, callers: tuple[str, ...]) -> Cause:
        """Inlined code lives on only in a live caller. Otherwise it went as its callers did."""
        record = self._record
        rows = [
            row
            for caller in callers
            for row in self._symtab.rows_called(sym.file, self._symtab.readable(caller))
            if caller in earlier_names(record.symbol(row))
        ]
        # An inline caller that lost to its twin has the same code.
        rows = [record.definitions.winner[row] if self._has_twin(row, sym) else row for row in rows]
        causes = [self.loss(SymbolRef(sym.file, row)) for row in rows if row != NO_ROW]
        if None in causes or Cause.INLINED in causes:
            return Cause.INLINED
        if not causes or Cause.UNEXPLAINED in causes:
            return Cause.UNEXPLAINED
        return Cause.LTO_DROPPED if set(causes) == {Cause.LTO_DROPPED} else Cause.UNREFERENCED

    def _has_twin(self, caller: int, inlined: SymbolRef) -> bool:
        """Mach-O takes any weak function for a copy, but only a file with the static can have its code."""
        record, marked = self._record, inlined.marked
        winner = record.definitions.winner[caller]
        if not record.sections.is_duplicate[record.section_of(caller)]:
            return False
        if winner == NO_ROW or not marked or marked.is_external:
            return True
        units = self._symtab.units.get(record.file_of(winner), [])
        return not units or any(each.name == marked.name for unit in units for each in unit.definitions)

    def _ignored_mark_would_keep(self, sym: SymbolRef) -> bool:
        marked, symtab = sym.marked, self._symtab
        if not marked or not marked.ignored:
            return False
        if "section" in marked.ignored and marked.section:
            wanted = symtab.input_section(sym, marked.section)
            if any(symtab.name_has(bound, NameTrait.REFERENCED) for bound in bounds_of(marked.section)):
                return True
            if symtab.script.keeping(wanted, self._record.linker.name):
                return True
        return "retain" in marked.ignored
