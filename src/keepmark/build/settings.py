"""What the user asked `run` to do beyond watching."""

from typing import NamedTuple


class Settings(NamedTuple):
    enforce: bool = False
    load_archives: bool = False  # --enforce=archives
    passes: str = ""  # as `ir.parse_passes` reads them
    system_headers: bool = False

    def merged(self, other: "Settings") -> "Settings":
        """What both ask for, as when a launcher runs within a watched build."""
        return self._make(own or others for own, others in zip(self, other, strict=True))
