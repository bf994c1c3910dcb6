"""How much of each budget an image takes."""

import os
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from keepmark.model.evidence import UNKNOWN_FILE
from keepmark.names import region_meant
from keepmark.objects.traits import Trait
from keepmark.policy.model import TOTAL, Budgeted, Percentage, Policy
from keepmark.query.items import LinkedImage, Object


class Spending(NamedTuple):
    what: Budgeted
    size: int = 0
    limit: int = 0
    obstacle: str = ""  # a clause that says why it cannot be judged
    remedy: str = ""  # a sentence that says what would help then
    is_lower_bound: bool = False

    @property
    def excess(self) -> int:
        return max(self.size - self.limit, 0)


def spending(image: LinkedImage, policy: Policy) -> Iterator[Spending]:
    """Leaves out the budgets for a region of a hosted program, which has none."""
    regions = {each.name: each for each in image.regions}
    for what, amount in policy.budget.items():
        region = regions.get(region_meant(what.region, regions) or "")
        if region is None and what.region.lower() != TOTAL:
            if regions or image.is_lone:
                fix = 'Put the budget in the table `[image."NAME"]` of the images that have the region.'
                yield Spending(what, obstacle=f"shows no region {what.region}", remedy=fix)
            continue
        if not isinstance(amount, Percentage):
            limit = amount
        elif region and region.length is not None:
            limit = amount.of(region.length)
        else:
            fix = "Give the budget in bytes, or name a script with MEMORY" + " in `--script`" * image.is_lone
            yield Spending(what, obstacle=f"shows no length for {what.region}", remedy=f"{fix}.")
            continue
        if what.by:
            yield _of_part(image, policy, Spending(what, 0, limit), region.name if region else None)
        else:
            yield Spending(what, region.used if region else image.total, limit)


def _of_part(image: LinkedImage, policy: Policy, budget: Spending, region: str | None) -> Spending:
    what, objects = budget.what, image.objects
    is_in = _is_in_directory if what.by == "directory" else _is_in_archive
    if not (inside := [each for each in objects if is_in(each, what.part, policy)]):
        fix = "Correct its name"
        if image.is_lone:
            fix += ", or compile with `-g`" if what.by == "directory" else ", or give the map with `--map`"
        return budget._replace(obstacle=f"shows no {what.by} {what.part}", remedy=f"{fix}.")
    budget = budget._replace(size=image.size_of(inside, region))
    # Where not even a file's name is known, only a symbol's name made it a library's.
    others = (
        each for each in set(objects).difference(inside) if not each.is_library or each.path == UNKNOWN_FILE
    )
    size = image.size_of(
        [
            each
            for each in others
            if (each.is_stand_in if what.by == "archive" else each.has_unknown_directory)
        ],
        region,
    )
    size += _seeming_padding(image, region) if image.is_lone else 0
    if budget.size <= budget.limit < budget.size + size:
        obstacle = f"has {budget.size:,} bytes from {what.part}, and {size:,} from no known {what.by}"
        fix = "Link it with `keepmark run -- COMMAND`." if image.is_lone else "Check a build without LTO."
        return budget._replace(obstacle=obstacle, remedy=fix)
    return budget._replace(is_lower_bound=size > 0)


def _seeming_padding(image: LinkedImage, region: str | None) -> int:
    """An image alone cannot tell padding from a short constant to which no reference was found."""
    return sum(
        (each.size - each.owned)
        * ([image.regions[row].name for row in each.regions].count(region) if region else 1)
        for each in image.outputs
        if each.owned and not each.traits & Trait.ZERO_FILL
    )


def _is_in_directory(file: Object, pattern: str, policy: Policy) -> bool:
    return file.is_located and any(policy.lies_in(path, pattern) for path in file.locations)


def _is_in_archive(file: Object, pattern: str, policy: Policy) -> bool:
    names = os.path.basename(file.path), policy.relative(file.image.shown(file.path))
    return file.member is not None and any(fnmatchcase(name, pattern) for name in names)
