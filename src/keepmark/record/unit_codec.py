"""The names under which a unit is stored, in a record, in the cache and in a build's journal.

They follow the rules of `codec`, and stand apart from it so that a compile need not import what links need.
"""

from keepmark.model.findings import Finding, Stop
from keepmark.model.units import Compiler, Marked, Unit
from keepmark.record.coders import TUPLE, TupleCoder, each

FINDING = TupleCoder(
    Finding,
    "code severity name file line message fix group section is_actionable excess chain",
    unstored="image remedy users how",
    chain=each(TupleCoder(Stop, "name file line"), tuple),
)
MARKED = TupleCoder(
    Marked,
    """name symbol file line is_function is_external marks section annotations ignored loss callers variants
    is_folded is_mentioned lowered namesakes_before elements""",
    marks=TUPLE,
    annotations=TUPLE,
    ignored=TUPLE,
    callers=TUPLE,
    variants=TUPLE,
)
UNIT = TupleCoder(
    Unit,
    """source directory compiler definitions findings uncarried_options unread targets command sources
    only_includes""",
    compiler=TupleCoder(Compiler, "family version target honours_retain retain_option data_sections lto"),
    definitions=each(MARKED, tuple),
    findings=each(FINDING, tuple),
    uncarried_options=TUPLE,
    targets=TUPLE,
    command=TUPLE,
    sources=each(TUPLE, tuple),
)
