"""What a rule is: a function from an image and the policy to findings, with the evidence that it needs."""

from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import NamedTuple

from keepmark.model.findings import Code, Finding
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage

Find = Callable[[LinkedImage, Policy], Iterable[Finding]]


class Needs(IntEnum):
    """The least that a rule can work from. An image that has one of these has those before it too."""

    SECTIONS = 0  # Even a stripped image has these.
    SYMBOLS = 1
    RECORD = 2  # of a watched link


class Rule(NamedTuple):
    find: Find
    codes: tuple[Code, ...]
    needs: Needs
    keys: tuple[str, ...]  # those of the policy that it enforces
    explains_failure: bool  # It has an answer even for a link that failed before it placed anything.


def rule(
    *codes: Code, needs: Needs = Needs.RECORD, keys: tuple[str, ...] = (), explains_failure: bool = False
) -> Callable[[Find], Rule]:
    return lambda find: Rule(find, codes, needs, keys, explains_failure)
