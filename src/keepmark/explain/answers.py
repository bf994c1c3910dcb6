"""The answers that commands give, as plain data."""

from typing import NamedTuple

from keepmark.model.findings import Finding

KEPT = "kept"
LOST = "lost"


class Step(NamedTuple):
    name: str
    aliases: list[str]
    edge: str  # how the step before keeps this one; `root` for the first
    object: str


class Definition(NamedTuple):
    name: str
    symbol: str | None
    aliases: list[str]
    file: str | None
    line: int | None
    marks: list[str]
    fate: str
    cause: str
    chain: list[Step]
    fix: str | None
    reason: str
    object: str
    section: str | None
    size: int | None


class Account(NamedTuple):
    reason: str
    fix: str  # a clause, so that fixes can be joined

    def as_sentences(self) -> "Account":
        return Account(self.reason, f"{self.fix[0].upper()}{self.fix[1:]}.")


class Check(NamedTuple):
    marks: list[Definition]
    findings: list[Finding]
    kept_sections: int = 0
    lost_sections: int = 0
    unexplained: int = 0
    unwatched_objects: int = 0  # the user's own, with no sure record of their compile

    @property
    def has_errors(self) -> bool:
        return any(finding.severity == "error" for finding in self.findings)
