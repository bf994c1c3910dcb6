"""What the analysis cannot learn without a process. Its caller supplies these."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Protocol

from keepmark.analysis.provenance import Bitcode
from keepmark.model.findings import Finding
from keepmark.model.units import Unit
from keepmark.objects.contents import Contents


class Tools(Protocol):
    """The questions about a unit run its compiler again, and raise `KeepmarkError` if that fails."""

    def check_bitcode(self, inputs: Sequence[Bitcode]) -> Iterable[Finding]:
        """Findings about a link's bitcode inputs, which only LLVM can read."""

    def macros(self, unit: Unit) -> frozenset[str]:
        """Those that its options predefine, without their underscores."""

    def native_object(self, unit: Unit) -> Contents:
        """An empty function, compiled with its options and without LTO."""

    def inlined_into(self, unit: Unit, symbol: str, emitted: Mapping[str, str]) -> Sequence[str]:
        """Those of the `emitted` symbols that hold the code of `symbol`."""
