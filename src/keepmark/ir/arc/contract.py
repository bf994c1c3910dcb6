"""The pass `arc-contract`: fewer and larger runtime calls, and the return-value marker."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import ClassVar

from keepmark.ir.arc.draft import NULL, UNDEFINED, Draft, TooComplex, placed_like
from keepmark.ir.arc.environment import Environment
from keepmark.ir.arc.identity import Identity, is_pointer
from keepmark.ir.arc.intrinsics import Kind, argument, intrinsic_of, kind_of
from keepmark.ir.arc.marking import prepare_for_code
from keepmark.ir.arc.regions import Matcher, Region, Unmatched, first_release
from keepmark.ir.arc.remarks import Places, Remarks
from keepmark.ir.arc.sinking import is_plain, is_pure
from keepmark.ir.arc.timeline import Timeline
from keepmark.ir.arc.typecheck import checked_functions
from keepmark.ir.body import Call, Instruction, build
from keepmark.ir.collector import collection_paused
from keepmark.ir.module import Module
from keepmark.ir.protocol import Report

_FUSING = (Kind.AUTORELEASE, Kind.AUTORELEASE_RV, Kind.STORE_WEAK)
MAX_ASSIGNMENT = 64
"""How many instructions may lie between the load of a variable's old value and its release."""


@dataclass(frozen=True)
class Contract:
    name: ClassVar[str] = "arc-contract"

    @collection_paused()
    def apply(self, module: Module, report: Report) -> None:
        functions = checked_functions(module, report)
        environment, places = Environment(module), Places(module)
        for function in functions:
            remarks = Remarks(function, places, report)
            prepare_for_code(function, environment, remarks)
            if not any(map(_may_fuse, function.body.instructions())):
                continue
            draft = Draft(function)
            try:
                _Fuser(Timeline(Identity(draft, environment)), remarks).run()
            except TooComplex as reason:
                remarks.give_up(f"nothing was fused: {reason}")
            else:
                draft.commit()
                remarks.send()


def _may_fuse(instruction: Instruction) -> bool:
    if instruction.opcode == "store":
        return is_pointer(instruction.operands[0].type)
    return kind_of(instruction) in _FUSING


class _Fuser:
    def __init__(self, timeline: Timeline, remarks: Remarks) -> None:
        self._timeline, self._remarks = timeline, remarks
        self._draft, self._identity = timeline.draft, timeline.identity
        self._assignments: dict[Instruction, Instruction] = {}  # stores, with the release of the old value

    def run(self) -> None:
        timeline = self._timeline
        for instruction in timeline.position:
            kind = kind_of(instruction)
            if kind is Kind.RELEASE:
                self._find_assignment(instruction)
            elif kind is Kind.STORE_WEAK:
                self._initialise_plainly(instruction)
        stores = Matcher(timeline, lambda track: track.stores)
        autoreleases = Matcher(timeline, lambda track: track.autoreleases)
        for retain in reversed(timeline.retains):
            track = timeline.track(self._identity.root(argument(retain)))
            if track.stores and self._is_free(retain):
                with suppress(Unmatched):
                    self._fuse_stores(stores.region(stores.opened_by(retain)))
            if track.autoreleases and self._is_free(retain):
                with suppress(Unmatched):
                    self._fuse_autoreleases(autoreleases.region(autoreleases.opened_by(retain)))
        self._remove_old_values()

    def _remove_old_values(self) -> None:
        """The loads that only a fused release used."""
        draft = self._draft
        loads = [argument(release) for release in self._assignments.values() if release in draft.removed]
        uses = draft.body.uses() if loads else {}
        for load in loads:
            if isinstance(load, Instruction) and load.opcode == "load" and len(uses[load]) == 1:
                draft.remove(load, UNDEFINED)

    def _is_free(self, retain: Instruction) -> bool:
        return retain not in self._draft.removed and retain not in self._timeline.claims

    def _initialise_plainly(self, call: Instruction) -> None:
        """A weak variable that starts as null need not be registered."""
        intrinsic = intrinsic_of(call)
        if intrinsic and intrinsic.name == "initWeak" and self._identity.root(argument(call, 1)) == NULL:
            store = build(f"store {call.type} null, {call.operands[1].type} %slot", slot=argument(call))
            self._remarks.removed([call], "a plain store of null does the same")
            self._draft.replace(call, [placed_like(store, call)], NULL)

    def _find_assignment(self, release: Instruction) -> None:
        """`old = load p; store new, p; release old`, where `old` is still in `p` at the store."""
        timeline, identity = self._timeline, self._identity
        load = identity.root(argument(release))
        if not (isinstance(load, Instruction) and is_plain(load, "load") and load.block is release.block):
            return
        start, end = math.ceil(timeline.position[load]) + 1, math.ceil(timeline.position[release])
        code = [timeline.at[each] for each in range(start, end)] if end - start <= MAX_ASSIGNMENT else []
        while code and is_pure(code[-1], timeline):
            code.pop()
        if not code or not is_plain(store := code.pop(), "store"):
            return
        new, slot = store.operands
        if identity.root(slot.value) != identity.root(load.operands[0].value):
            return
        is_object = is_pointer(new.type) and "addrspace" not in new.type + slot.type
        if is_object and not any(self._may_write(each, store) for each in code):
            self._assignments[store] = release
            timeline.subject[timeline.position[store]] = identity.root(new.value)
            timeline.track(identity.root(new.value)).stores.append(timeline.position[store])

    def _may_write(self, instruction: Instruction, store: Instruction) -> bool:
        if is_plain(instruction, "store"):
            return self._identity.may_overlap(instruction.operands[1].value, store.operands[1].value)
        is_harmless = is_plain(instruction, "load") or kind_of(instruction) is Kind.RETAIN
        return not (is_harmless or is_pure(instruction, self._timeline))

    def _take_retains(self, region: Region) -> list[Instruction]:
        retains = [segment.opener for segment in region if segment.opener]
        for retain in retains:
            self._timeline.remove(retain)
        return retains

    def _fuse_stores(self, region: Region) -> None:
        if first_release(self._timeline, region):
            return
        draft, retains = self._draft, self._take_retains(region)
        for segment in region:
            if store := segment.closer:
                release, (new, slot) = self._assignments[store], store.operands
                self._timeline.track(segment.root).stores.remove(segment.end)
                self._remarks.fused([*retains[:1], release], "storeStrong")
                # The release stays in the timeline, because storeStrong still makes it.
                draft.remove(release)
                draft.replace(
                    store, draft.call("storeStrong", release, (slot.type, slot.value), (new.type, new.value))
                )

    def _fuse_autoreleases(self, region: Region) -> None:
        """The autorelease stays where it is: any earlier, the caller's claim could miss it."""
        if first_release(self._timeline, region):
            return
        retains = self._take_retains(region)
        for old in (segment.closer for segment in region if segment.closer):
            self._timeline.forget(old)
            is_return = kind_of(old) is Kind.AUTORELEASE_RV
            name = "retainAutoreleaseReturnValue" if is_return else "retainAutorelease"
            [new] = self._draft.call(name, old, (old.operands[1].type, argument(old)))
            assert isinstance(new, Call) and isinstance(old, Call)
            new.tail = (old.tail or "tail") if is_return else ""
            new.function_attributes = old.function_attributes
            self._remarks.fused([*retains[:1], old], name)
            self._draft.replace(old, [new])
