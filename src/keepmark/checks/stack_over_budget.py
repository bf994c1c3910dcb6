"""A function can take more stack than its budget allows, or its depth has no bound.

Budgets stand under `stack.budget` in keepmark.toml, or on a function as `KEEPMARK_STACK_BUDGET`. The figure
is that of `keepmark stack`. Recursion, `alloca` or a call through an unknown pointer leaves it without a
bound, and then it passes no budget until the missing fact is declared.

Bad:

    volatile char line[600];

Good:

    volatile char line[60];
"""

from collections.abc import Iterator

from keepmark.checks import incomplete
from keepmark.checks.rule import Needs, rule
from keepmark.demangle import readable, without_suffix
from keepmark.explain.stack import NEEDS, chain_of, rows_of
from keepmark.model.findings import Code, Finding, Place, Severity
from keepmark.model.stack import BUDGET, StackRow
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.lookup import is_glob
from keepmark.query.stack import stack_use
from keepmark.query.stack_marks import stack_marks

CODE = Code("stack-over-budget", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SYMBOLS, keys=("stack",))
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    written = policy.stack.budget if policy.stack else {}
    marks = [each for each in stack_marks(image) if each.request == BUDGET and each.name not in written]
    use = stack_use(image, policy.stack) if written or marks else None
    budgets = [(it.name, it.number, it.place, use.locations_of(it) if use else []) for it in marks]
    for pattern, limit in written.items():
        budgets.append((pattern, limit, _written(policy, pattern), use.matching(pattern) if use else []))
    for pattern, limit, place, locations in budgets:
        if not use or not locations:
            lack = f"has no function `{pattern}`" if use else f"cannot have its stack measured ({NEEDS})"
            message = f"{image.title} {lack}, so the stack budget of `{pattern}` was not checked"
            fix = 'Name a function that is not inlined, under `[image."NAME"]` if only some images have it.'
            yield incomplete.CODE.finding(pattern, place, message, fix).error_if(True)
            continue
        failing = [each for each in map(use.measure, locations) if each.gaps or each.worst > limit]
        for row in rows_of(use, use.deepest_clones(failing)):
            is_alias = not is_glob(pattern) and readable(pattern) != without_suffix(row.name)
            yield _finding(row._replace(name=readable(pattern)) if is_alias else row, limit, place)


def _written(policy: Policy, pattern: str) -> Place:
    """The same name may stand under `stack.calls` too."""
    place = policy.place("budget", pattern)
    return place if place[1] else policy.place("stack", pattern)


def _finding(row: StackRow, limit: int, place: Place) -> Finding:
    excess = row.worst - limit
    if excess > 0:
        amount = f"{'can take' if row.bounded else 'can take at least'} {row.worst:,} bytes of stack"
        message = f"`{row.name}` {amount}, {excess:,} over its budget of {limit:,}"
        largest = max(row.path, key=lambda each: each.frame)
        fix = (
            f"Shrink a frame on this path; the largest is that of `{largest.name}`, {largest.frame:,} bytes."
        )
        return CODE.finding(row.name, place, message, fix, excess=excess, chain=chain_of(row))
    gap = row.unbounded[0]
    where = f"{gap.file}:{gap.line}" if gap.file else f"{gap.address:#010x}"
    message = f"`{row.name}` has a stack budget of {limit:,} bytes and no bound: {gap.message} ({where})"
    more = f" `keepmark stack` lists {len(row.unbounded) - 1} more such places." * (len(row.unbounded) > 1)
    return CODE.finding(row.name, place, message, gap.fix + more)
