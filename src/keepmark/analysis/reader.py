"""The interface that each object format implements for the driver."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from keepmark.analysis.files import WHOLE, LinkFiles
from keepmark.link.located import LinkedSymbols
from keepmark.link.members import distinct
from keepmark.link.model import Link
from keepmark.link.verdict import Outcome
from keepmark.objects.contents import Contents
from keepmark.objects.elf.merged import MergedConstants
from keepmark.objects.tables import ReadRelocations
from keepmark.record.left_out import Library


class Dropped(NamedTuple):
    """A shared library that the linker passed over for good, since nothing before it had needed it."""

    path: str
    place: int  # how many objects come before it
    names: Collection[bytes]


class LinkReader(ABC):
    """Made from an `Evidence`, it finds its `files` at once. The driver then calls each method in turn."""

    files: LinkFiles
    llvm_option: str  # how a compiler driver passes an option to LLVM in this link; `{}` is its name
    constants: MergedConstants | None = None  # to count what merging leaves of them
    symbols: LinkedSymbols | None = None  # the image's, if `judge` has read them
    links_alike = False  # a private image has the layout of the real one; PE and Mach-O hold their own name
    passes_retain_on = True  # to the output of a relocatable link
    read_relocations: ReadRelocations | None = None  # of any section, once `assemble` has run
    section_bytes: Callable[[int], bytes]  # likewise, by row

    def lazy_files(self) -> list[int]:
        """Those that the linker loads only for a name that it needs."""
        files = self.files
        whole = {
            row
            for rows in distinct(load.rows for load in files.loads if load.reason == WHOLE)
            for row in rows
        }
        return [row for row, each in enumerate(files.objects) if each.member is not None and row not in whole]

    def imported_names(self) -> Collection[bytes]:
        """What the image's shared libraries supply, apart from the runtimes."""
        return ()

    def shared_libraries(self) -> Sequence[Contents]:
        """The ELF ones that the link was given."""
        return ()

    def passed_libraries(self) -> list[Dropped]:
        return []

    def members_in_libraries(self, link: Link, members: Collection[int]) -> list[int]:
        """Those of these unloaded members of which a shared library that the image loads has a copy."""
        return []

    def dropped_libraries(self, link: Link) -> list[Library]:
        return []

    def build_attributes(self, contents: Contents) -> dict[str, str]:
        """What an object's header says of the ABI and the CPU, where the format has such a thing."""
        return {}

    def providers(self) -> dict[str, list[str]]:
        """For each shared library, the symbols that the image imports from it. Empty where not known."""
        return {}

    @abstractmethod
    def assemble(self) -> Link:
        """Read the objects, resolve their symbols and build the graph."""

    @abstractmethod
    def judge(self, link: Link) -> Outcome:
        """Mark under this linker's rules, and compare the result with what the linker reported."""
