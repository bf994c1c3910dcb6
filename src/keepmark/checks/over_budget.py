"""`budget` in keepmark.toml."""

from collections.abc import Iterator

from keepmark.explain.wording import in_bytes
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import TOTAL, Policy
from keepmark.query.image import Image

CODE = Code(
    "over-budget",
    Severity.ERROR,
    "The image, or its part in a memory region, is larger than keepmark.toml allows.",
    "The size is that of all the sections that take room in the running program.",
    "See what costs most with `keepmark size`, or what grew with `keepmark diff`.",
)
CODES = (CODE,)


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    footprint = image.record.footprint
    used = {region.name.lower(): region.used for region in footprint.regions} | {TOTAL: footprint.total}
    for key, limit in policy.budget.items():
        if (size := used.get(key.lower(), 0)) > limit:
            where = "" if key.lower() == TOTAL else f" of {key}"
            excess = f"{size - limit:,} over the budget of {limit:,}"
            message = f"{image.title} takes {in_bytes(size)}{where}, {excess}"
            yield CODE.finding(key, policy.place("budget", key), message)._replace(excess=size - limit)
