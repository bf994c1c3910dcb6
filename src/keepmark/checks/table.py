"""The rules that `check` applies, and the codes that they report."""

from collections.abc import Iterable, Sequence
from typing import Protocol

from keepmark.checks import (
    attribute_changed,
    banned,
    crate_not_linked,
    default_handler,
    duplicate_symbol,
    feature_leak,
    forbidden_present,
    incomplete,
    leaves_region,
    library_not_needed,
    link_failed,
    lost_initialisers,
    lost_marks,
    never_read,
    not_copied,
    not_exported,
    not_zeroed,
    orphan_section,
    over_budget,
    pattern_defeated,
    recorded,
    region_overflow,
    required_missing,
    table_stride,
    undefined_symbol,
    wrap_bypassed,
)
from keepmark.explain import causes
from keepmark.model.findings import Code, Finding
from keepmark.policy import allow
from keepmark.policy.model import Policy
from keepmark.query.image import Image


class Rule(Protocol):
    """A module of this package."""

    @property
    def CODES(self) -> Sequence[Code]: ...

    def find(self, image: Image, policy: Policy) -> Iterable[Finding]: ...


# These are all that a link which placed nothing can answer.
FAILURE_RULES: tuple[Rule, ...] = (region_overflow, undefined_symbol, duplicate_symbol, link_failed, recorded)

RULES: tuple[Rule, ...] = (
    *FAILURE_RULES,
    incomplete,
    lost_marks,
    lost_initialisers,
    library_not_needed,
    crate_not_linked,
    default_handler,
    pattern_defeated,
    table_stride,
    not_exported,
    wrap_bypassed,
    feature_leak,
    attribute_changed,
    required_missing,
    forbidden_present,
    banned,
    over_budget,
    orphan_section,
    not_copied,
    not_zeroed,
    never_read,
    leaves_region,
)

# Those that need no more than the image.
IMAGE_RULES: tuple[Rule, ...] = (
    incomplete,
    default_handler,
    not_exported,
    required_missing,
    forbidden_present,
    banned,
    over_budget,
    leaves_region,
)

# These can do with an image and GNU ld's map. They then rest on decoded numbers, and so give only notes.
STARTUP_RULES: tuple[Rule, ...] = (not_copied, not_zeroed, never_read)

CODES = {
    code.name: code for codes in (*(rule.CODES for rule in RULES), allow.CODES, causes.KEPT) for code in codes
}
