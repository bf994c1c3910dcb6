"""Archive members that the linker did not load, and whether the program was meant to have them.

A member may hold a *hook*, which works with no call to it in sight: an initialiser, an entry of a table, or a
handler that replaces a weak default. It may also *offer* external names that its hooks do not reach. One that
offers nothing can only be there for its hooks. One that offers something may be a part of a library that
nobody called, whose hooks are there to serve it.
"""

import os
from collections import defaultdict
from enum import Enum, auto
from functools import cached_property, lru_cache

from keepmark.objects.traits import Binding
from keepmark.query.items import LinkedImage, Object, Symbol
from keepmark.record.left_out import MemberHooks


class Hook(Enum):
    INITIALISER = auto()
    ENTRY = auto()
    HANDLER = auto()


class UnloadedMember:
    def __init__(self, file: Object, facts: MemberHooks | None) -> None:
        """`facts` is what the link's analysis read from the member. An older record has it for few."""
        self.object, self.facts = file, facts

    @cached_property
    def offers(self) -> str | None:
        """One of the names that it offers, as the source spells it."""
        if self.facts:
            return self.facts.offers and self.object.image.readable(self.facts.offers)
        return next((each.name for each in self.object.symbols if _is_offer(each)), None)

    @cached_property
    def is_spare(self) -> bool:
        """Whether the link loaded another copy of this object, or of all the source that it holds."""
        if self.object.row in self.object.image.left_out.spare:
            return True
        twins = _loaded_by_sources(self.object.image).get(_sources(self.object), ())
        names = {each.linker_name for each in self.object.symbols} if twins else set()
        return any(names <= {symbol.linker_name for symbol in each.symbols} for each in twins)

    @cached_property
    def runs_in_library(self) -> bool:
        """Whether a loaded shared library has a copy, whose initialisers reach what this one's would."""
        image = self.object.image
        if self.object.row not in image.left_out.in_libraries:
            return False
        reached = image.named(self.facts.reaches) if self.facts and self.facts.reaches else []
        return all(each.is_exported for each in reached if each.has_won)

    @cached_property
    def replaced(self) -> Symbol | None:
        """A definition that the program asked for, and took from another of the project's files."""
        rivals = (each.rival for each in self.object.symbols if each.binding == Binding.GLOBAL)
        strong = (
            each for each in rivals if each and each.binding == Binding.GLOBAL and not each.object.is_library
        )
        return next(
            (
                each
                for each in strong
                if self.object.image.is_asked_for(each.linker_name) and not each.section.is_grouped
            ),
            None,
        )

    def may_serve_offers(self, hook: Hook) -> bool:
        """Whether the hook may be there only for what the member offers, so that its loss may do no harm."""
        serves = self.facts and self.facts.serves_offers
        if hook is Hook.HANDLER:  # It shares the hardware with its driver, and no reference shows that.
            is_cxx_object = self.facts and self.facts.is_implicit and self.facts.has_external_data
            return bool(self.offers or is_cxx_object)
        # Before LTO no references can be read. Libraries often prepare themselves, and seldom by a table.
        return bool(self.offers) and (hook is Hook.INITIALISER if serves is None else bool(serves))


def _sources(file: Object) -> tuple[str, ...]:
    return tuple(os.path.normpath(os.path.join(each.directory, each.source)) for each in file.units)


@lru_cache(maxsize=1)
def _loaded_by_sources(image: LinkedImage) -> dict[tuple[str, ...], list[Object]]:
    found = defaultdict(list)
    for each in image.objects:
        if each.is_loaded and each.units:
            found[_sources(each)].append(each)
    return found


def _is_offer(symbol: Symbol) -> bool:
    return symbol.binding == Binding.GLOBAL and symbol.is_function and not (symbol.rival or symbol.marks)


class UnloadedMembers:
    def __init__(self, image: LinkedImage) -> None:
        self._members = {
            each.file: UnloadedMember(Object(image, each.file), each) for each in image.left_out.initialisers
        }

    def of(self, file: Object) -> UnloadedMember:
        if file.row not in self._members:
            self._members[file.row] = UnloadedMember(file, None)
        return self._members[file.row]

    def with_hooks(self) -> list[UnloadedMember]:
        return [each for each in self._members.values() if each.facts]

    def with_static_objects(self) -> list[UnloadedMember]:
        """Those with an initialiser that the compiler wrote, for which no mark stands."""
        return [each for each in self.with_hooks() if each.facts and each.facts.is_implicit]


@lru_cache(maxsize=1)
def unloaded_of(image: LinkedImage) -> UnloadedMembers:
    """The rules take one image at a time, and share this."""
    return UnloadedMembers(image)
