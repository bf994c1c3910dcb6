"""Whether a function's name was meant to be that of an interrupt vector.

Vectors' names are close to each other by design (`TIM2`, `TIM3`; `GPIOA`, `GPIOB`; `ADC`, `DAC`), and a
library for several chips defines handlers for vectors that this one lacks. So most small differences are
no mistake.
"""

import re
from enum import IntEnum
from functools import cache

VECTOR_NAME = re.compile(r"(?i)handl|isr|irq|vect|interrupt|exception")
HANDLER = re.compile(r"(?i)(?<=.)_?(?:irq_?)?(handler)$")
SHORTEST_MISSPELT = 5  # letters in a word
SHORTEST_CUT_OFF = 7


class Likeness(IntEnum):
    NONE = 0
    POSSIBLE = 1  # it may also be the handler for another chip's vector
    SURE = 2


def likeness(vector: str, name: str) -> Likeness:
    if vector.lstrip("_")[:1].lower() != name.lstrip("_")[:1].lower():
        return Likeness.NONE
    if _stem(vector) == _stem(name):
        return Likeness.SURE
    if HANDLER.search(vector) and HANDLER.search(name):
        shorter, longer = sorted((HANDLER.sub("", vector), HANDLER.sub("", name)), key=len)
        if re.fullmatch(re.escape(shorter) + "[a-z]{2,}", longer):  # SVC and SVCall
            return Likeness.SURE
        words, more = shorter.split("_"), longer.split("_")
        if words[0] == more[0] and set(words) < set(more):  # TIM6 and TIM6_DAC
            return Likeness.POSSIBLE
    return _by_one_slip(vector, name)


@cache
def _stem(name: str) -> str:
    """Vendors end a name with `_Handler` or `_IRQHandler`, and some use both."""
    return HANDLER.sub(r"\1", name).replace("_", "").lower()


def _alike(shorter: str, longer: str) -> int:
    """How many characters they start with in common."""
    return next((at for at, each in enumerate(shorter) if each.lower() != longer[at].lower()), len(shorter))


def _by_one_slip(vector: str, name: str) -> Likeness:
    """One letter added, left out or changed, or two swapped."""
    shorter, longer = sorted((vector, name), key=len)
    start = _alike(shorter, longer)
    tail = _alike(shorter[start:][::-1], longer[start:][::-1])
    old, new = shorter[start : len(shorter) - tail], longer[start : len(longer) - tail]
    if not (old + new).isalpha():
        return Likeness.NONE
    word = next(each for each in re.finditer(r"[^\W\d_]+", longer) if each.end() > start)
    is_inside = len(word[0]) >= SHORTEST_MISSPELT and word.start() < start < word.end() - 1
    if (len(old), len(new)) == (0, 1):
        is_cut_off = len(word[0]) >= SHORTEST_CUT_OFF and start == word.end() - 1 and new.islower()
        return Likeness.SURE if is_inside or is_cut_off else Likeness.POSSIBLE
    # A capital tells one vector from another, as in `UARTRX` and `UARTTX`.
    is_changed = len(old) == len(new) == 1 and (old + new).islower() and not vector.islower()
    is_swapped = len(old) == 2 and old.lower() == new.lower()[::-1]
    return Likeness.SURE if is_inside and (is_changed or is_swapped) else Likeness.NONE
