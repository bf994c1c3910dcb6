"""The image, or a part of it, is larger than `budget` in keepmark.toml allows.

The total is the size of all the sections that take room in the running program. A region's use runs to the
end of its last section, and counts the initial values that are stored there. A directory or an archive counts
the own bytes of its files.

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
from keepmark.names import region_meant
from keepmark.policy.budgets import spending
from keepmark.policy.model import TOTAL, Policy
from keepmark.query.items import LinkedImage

CODE = Code("over-budget", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SECTIONS, keys=("budget",))
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for each in spending(image, policy):
        what = each.what
        place = policy.place(what.by, what.part) if what.by else policy.place("budget", what.region)
        if each.obstacle:
            message = f"{image.title} {each.obstacle}, so that budget was not checked there"
            # A watched link that lacks the region is not the image that the budget is for.
            has_region = region_meant(what.region, (TOTAL, *(region.name for region in image.regions)))
            is_error = has_region or (image.is_lone and image.regions)
            yield incomplete.CODE.finding(what.name, place, message, each.remedy).error_if(is_error)
        elif each.excess:
            subject = f"the {what.by} {what.part} in {image.title}" if what.by else image.title
            taken = "at least " * each.is_lower_bound + in_bytes(each.size)
            taken += f" of {what.region}" * (what.region.lower() != TOTAL)
            message = f"{subject} takes {taken}, {each.excess:,} over the budget of {each.limit:,}"
            fix = "See what costs most with `keepmark size`, or what grew with `keepmark diff`."
            yield CODE.finding(what.name, place, message, fix, excess=each.excess)
