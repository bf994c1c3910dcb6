"""The account of what the gate had to check, and of what it did check.

Each image, each of the project's objects and each key and table of the policy is entered before any checking,
with the finding that says it was not checked. Only checking it strikes it off. So a case that nobody foresaw
fails the gate, and does not pass it.
"""

from collections.abc import Hashable

from keepmark.checks.incomplete import CODE
from keepmark.model.findings import Finding, Place


class Coverage:
    def __init__(self) -> None:
        self._unchecked: dict[Hashable, Finding] = {}

    def expect(self, key: Hashable, otherwise: Finding) -> None:
        self._unchecked[key] = otherwise

    def checked(self, key: Hashable) -> None:
        self._unchecked.pop(key, None)

    def __contains__(self, key: Hashable) -> bool:
        return key in self._unchecked

    @property
    def remainder(self) -> list[Finding]:
        return list(self._unchecked.values())


def unchecked(name: str, message: str, fix: str, place: Place | None = None) -> Finding:
    return CODE.finding(name, place or (name, None), message, fix)
