"""What the user asked `run` to do beyond watching."""

from typing import NamedTuple


class Settings(NamedTuple):
    enforce: bool = False
    load_archives: bool = False  # --enforce=archives
    passes: str = ""  # as `ir.parse_passes` reads them
    system_headers: bool = False

    def merged(self, other: "Settings") -> "Settings":
        """What both ask for, as when a launcher runs within a watched build."""
        return Settings(
            self.enforce or other.enforce,
            self.load_archives or other.load_archives,
            self.passes or other.passes,
            self.system_headers or other.system_headers,
        )
