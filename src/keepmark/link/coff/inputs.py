"""The objects and archives of a COFF link."""

from keepmark.link.gnu.inputs import Inputs
from keepmark.objects import archive
from keepmark.objects.coff.header import read_header
from keepmark.objects.contents import Contents, Format

RESOURCE_MAGIC = b"\0\0\0\0\x20\0\0\0"


class CoffInputs(Inputs):
    """Short import members are left out: they hold no section."""

    def __init__(self, machine: int, reads_scripts: bool) -> None:
        super().__init__(self.fits)
        self._machine, self._reads_scripts = machine, reads_scripts

    def fits(self, contents: Contents) -> bool:
        return contents.format is Format.COFF and read_header(contents).machine == self._machine

    def _take(self, contents: Contents) -> Contents | None:
        if contents.format in (Format.COFF, Format.BITCODE, Format.ARCHIVE):
            return contents
        is_known = contents.path.lower().endswith(".def") or bytes(contents.data[:8]) == RESOURCE_MAGIC
        if self._reads_scripts and contents.format is Format.OTHER and not is_known:
            super()._take(contents)
        return None

    def _members(self, contents: Contents) -> list[Contents]:
        return [member for member in archive.members(contents) if member.format is not Format.IMPORT]

    def _library_files(self, name: str, is_static: bool) -> list[str]:
        shared = ["lib{}.dll.a", "{}.dll.a", "lib{}.a", "{}.lib", "lib{}.lib", "lib{}.dll", "{}.dll"]
        return [each.format(name) for each in shared if not (is_static and ".dll" in each)]
