"""The answers that commands give, as plain data."""

from typing import NamedTuple

from keepmark.model.fates import Fate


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
    fate: Fate
    cause: str
    chain: list[Step]
    fix: str | None
    reason: str
    object: str
    section: str | None
    size: int | None
    address: int | None = None
    region: str | None = None
    load_address: int | None = None
    load_region: str | None = None
    exported: bool | None = None
