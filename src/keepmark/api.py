"""The Python API for linked images. Each result has the fields of its command's JSON as attributes.

Each method imports what it needs, so that `why` loads neither numpy nor the checks.
"""

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

from keepmark.errors import KeepmarkError
from keepmark.explain.basis import STRIPPED, basis, is_stripped
from keepmark.explain.why import why
from keepmark.model.answers import Cut, Definition, Reference, Site, Step, Why
from keepmark.model.evidence import EvidenceKind
from keepmark.model.findings import Finding
from keepmark.model.sizes import AddressRange, Branch, Diff, RegionMap, Row, Saving, Sizes, Tree
from keepmark.model.stack import StackChange, StackPolicy, StackRow, Stacks, StackStep, Total, Unbounded
from keepmark.model.startup import Action, Boot, Handler
from keepmark.query import image
from keepmark.query.opening import open_image

if TYPE_CHECKING:
    from keepmark.gate.check import Check

__all__ = [
    "Action",
    "AddressRange",
    "Boot",
    "Branch",
    "Cut",
    "Definition",
    "Diff",
    "Finding",
    "Handler",
    "Image",
    "Reference",
    "RegionMap",
    "Row",
    "Saving",
    "Site",
    "Sizes",
    "StackChange",
    "StackRow",
    "StackStep",
    "Stacks",
    "Step",
    "Total",
    "Tree",
    "Unbounded",
    "Why",
]

AnyPath = str | os.PathLike[str]


class Image:
    """One link. `keepmark.open` makes it."""

    def __init__(self, path: AnyPath, *, map: AnyPath | None = None, script: AnyPath | None = None) -> None:
        beside = (None if each is None else os.fspath(each) for each in (map, script))
        self._path = os.path.abspath(path)
        self._image = image.Image(open_image(os.fspath(path), *beside))

    def __repr__(self) -> str:
        return f"<keepmark image {self._image.record.image_path!r}>"

    @property
    def evidence(self) -> EvidenceKind:
        return self._image.record.evidence

    @property
    def basis(self) -> str | None:
        """For an image with no record: what the answers rest on and what they lack, in a sentence or two."""
        return basis(self._image.record)

    def why(self, name: str, *, all: bool = False, policy: AnyPath | None = None) -> Why:
        """A list of the definitions that `name` means, empty if there is none.

        Cuts avoid the policy's `vendor` folders. With no `policy`, the nearest keepmark.toml applies.
        """
        self._require_symbols()
        self._set_vendor(policy)
        return why(self._image, name, is_thorough=all)

    def _set_vendor(self, policy: AnyPath | None) -> None:
        from keepmark.policy.model import nearest_policy

        self._image.nodes.set_vendor(())
        if policy is not None or nearest_policy(".") or nearest_policy(os.path.dirname(self._path)):
            from keepmark.gate.policies import Policies
            from keepmark.policy.vendor import set_vendor
            from keepmark.query.items import LinkedImage

            linked = LinkedImage(self._image.record, [self._path])
            policies = Policies(None if policy is None else os.fspath(policy)).of(linked)
            set_vendor(self._image, (each.for_image(linked.names) for each in policies))

    def _require_symbols(self) -> None:
        if is_stripped(self._image.record):
            raise KeepmarkError(f"{self._image.record.image_path}: {STRIPPED}")
        self._image.record.require_layout()

    def sizes(
        self,
        by: str = "symbol",
        *,
        region: str | None = None,
        sort: str = "retained",
        depth: int | None = None,
        top: int | None = None,
    ) -> Sizes:
        """The `top` largest rows, or all."""
        from keepmark.query.groups import view_of

        self._image.record.require_layout()
        return self._image.sizes.table(view_of(self._image.record, by, region, depth), _most(top), sort)

    def size_tree(
        self,
        *,
        region: str | None = None,
        depth: int | None = None,
        top: int | None = None,
        least_share: float = 0,
    ) -> Tree:
        """Own bytes by directory, file and symbol.

        Each branch has its `top` largest children, or all, but none under `least_share` of the total.
        """
        from keepmark.query.groups import view_of
        from keepmark.query.tree import Limits, size_tree

        self._image.record.require_layout()
        name = view_of(self._image.record, "symbol", region, None).region
        return size_tree(self._image, name, Limits(depth, _most(top), least_share))

    def without(self, *names: str, top: int | None = None) -> Saving:
        """What would go if nothing referred to these names, globs or families of `ban`."""
        from keepmark.explain.without import saving_without
        from keepmark.policy.bans import FAMILIES

        self._require_symbols()
        return saving_without(self._image, names, FAMILIES, _most(top))

    def address_map(self, *, region: str | None = None) -> list[RegionMap]:
        """Each memory region in order, or just one, with its sections, gaps, heap and stack."""
        from keepmark.query.address_map import address_map
        from keepmark.query.groups import view_of

        self._image.record.require_layout()
        name = view_of(self._image.record, "section", region, None).region
        return [each for each in address_map(self._image.record) if name in (None, each.name)]

    def startup(self) -> Boot:
        """What a bare-metal image copies, clears and calls from reset, and its vector table."""
        from keepmark.explain.startup import boot_of

        return boot_of(self._image)

    def stack(self, *names: str, policy: AnyPath | None = None) -> Stacks:
        """How deep the stack can get in these functions; or else from reset, and in each handler and task.

        With no `policy`, the nearest keepmark.toml applies.
        """
        from keepmark.explain.stack import stacks_of

        return stacks_of(self._image, names, *self._stack_policies(policy))

    def _stack_policies(self, policy: AnyPath | None) -> list[StackPolicy]:
        from keepmark.gate.policies import Policies
        from keepmark.query.items import LinkedImage

        linked = LinkedImage(self._image.record, [self._path])
        return Policies(None if policy is None else os.fspath(policy)).on_stack(linked)

    def check(
        self,
        policy: AnyPath | None = None,
        *,
        strict: bool = False,
        baseline: AnyPath | None = None,
        all: bool = False,
        plugins: Iterable[AnyPath] = (),
        image_only: bool = False,
    ) -> "Check":
        """With no `policy`, the nearest keepmark.toml applies."""
        from keepmark.gate.check import Gate
        from keepmark.gate.policies import Policies
        from keepmark.query.items import LinkedImage

        rules, known = (None if each is None else os.fspath(each) for each in (policy, baseline))
        policies = Policies(rules, [os.fspath(each) for each in plugins])
        gate = Gate([LinkedImage(self._image.record, [self._path])], policies, image_only=image_only)
        return gate.verdict(strict=strict, baseline=known, shows_all=all)

    def diff(
        self,
        new: "Image",
        by: str = "symbol",
        *,
        region: str | None = None,
        depth: int | None = None,
        sort: str = "change",
        top: int | None = None,
        max_growth: Mapping[str, int | str] | None = None,
        stack: bool = False,
        policy: AnyPath | None = None,
    ) -> Diff:
        """What changed from this link to `new`. `max_growth` has an amount for `total` or for regions.

        Stack depths are compared for a small firmware, if the policy has a table `stack`, or with `stack`.
        """
        from keepmark.explain.diff import diff
        from keepmark.policy.growth import exceeded
        from keepmark.query.groups import View

        if not isinstance(new, Image):
            raise TypeError("diff takes an image; get one from keepmark.open")
        for each in (self, new):
            each._image.record.require_layout()
        found = diff(self._image, new._image, View(by, region, depth), _most(top), sort)
        if stack or new._image.placement:
            from keepmark.explain.stack import stack_changes

            changes = stack_changes(self._image, new._image, new._stack_policies(policy), stack)
            if isinstance(changes, str):
                found.left_out.append(changes)
            else:
                found = found._replace(stack=changes)
        return found._replace(
            exceeded=exceeded(found, max_growth or {}, [each._image.record.footprint for each in (new, self)])
        )


def _most(top: int | None) -> int | None:
    """As in `--top`, 0 means all."""
    if top is not None and top < 0:
        raise KeepmarkError("top is 0 for all rows, or else how many to give")
    return top or None
