"""The image, or its part in a memory region, is larger than `budget` in keepmark.toml allows.

The total is the size of all the sections that take room in the running program. A region's use runs to the
end of its last section, and counts the initial values that are stored there.

Bad:

    char samples[4096];

Good:

    char samples[64];
"""

from collections.abc import Iterator

from keepmark.checks import incomplete
from keepmark.checks.rule import Needs, rule
from keepmark.explain.wording import in_bytes
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import TOTAL, Policy
from keepmark.query.items import LinkedImage

CODE = Code("over-budget", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SECTIONS, keys=("budget",))
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    used = {region.name.lower(): region.used for region in image.regions} | {TOTAL: image.total}
    for key, limit in policy.budget.items():
        size, place = used.get(key.lower()), policy.place("budget", key)
        if size is None and (image.regions or image.is_lone):
            # Another image has the region. A watched link that has none at all is a hosted program.
            message = f"{image.title} shows no region {key}, so that budget was not checked there"
            fix = 'Put the budget in the table `[image."NAME"]` of the images that have the region.'
            yield incomplete.CODE.finding(key, place, message, fix).error_if(image.is_lone and image.regions)
        elif size is not None and size > limit:
            where = "" if key.lower() == TOTAL else f" of {key}"
            message = (
                f"{image.title} takes {in_bytes(size)}{where}, {size - limit:,} over the budget of {limit:,}"
            )
            fix = "See what costs most with `keepmark size`, or what grew with `keepmark diff`."
            yield CODE.finding(key, place, message, fix, excess=size - limit)
