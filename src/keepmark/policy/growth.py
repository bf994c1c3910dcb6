"""Limits on how much an image may grow from one link to the next."""

from collections.abc import Mapping, Sequence

from keepmark.analysis.memory import main_region
from keepmark.errors import KeepmarkError
from keepmark.model.sizes import Diff, Excess, RegionChange
from keepmark.names import region_meant
from keepmark.policy.model import Percentage
from keepmark.policy.reader import amount_of, hint
from keepmark.record.footprint import Footprint


def exceeded(diff: Diff, limits: Mapping[str, int | str], sides: Sequence[Footprint]) -> list[Excess]:
    """`limits` has, for `total` or a region, a size or a percentage of the old size."""
    changes = {change.name: change for change in (*diff.regions, RegionChange(*diff.total[:3]))}
    found = []
    for name, amount in limits.items():
        meant = [region_meant(name, changes), *(main_region(each, name) for each in sides)]
        if (change := next((changes[each] for each in meant if each and each in changes), None)) is None:
            known = [each.name for each in changes.values()]
            raise KeepmarkError(f"no region {name!r} to limit the growth of ({hint(name, known, 'choices')})")
        if change.old is None or change.delta is None:
            side = "old" if change.old is None else "new"
            raise KeepmarkError(
                f"the growth of {change.name} is unknown: the {side} link shows no such region; "
                "give both sides their regions with `--script`, or limit another"
            )
        allowed = amount_of(f"max growth of {name}", amount)
        limit = allowed.of(change.old) if isinstance(allowed, Percentage) else allowed
        if (growth := diff.growth.get(change.name, change.delta)) > limit:
            found.append(Excess(change.name, growth, limit))
    return found
