"""Code or data is stored at one address and runs at another, and is not there when it is needed.

keepmark runs the image from reset. It is an error if the run uses a variable or calls a function that nothing
has copied yet, or that was copied from the wrong place. So is one that live code refers to, if the run ends
without copying it and no code that is still to run knows where it is stored. A variable that holds only
zeros, in a section that you chose, is a note, since it may be a buffer that needs no value. An ordinary
variable that the run changes while the script leaves it in a read-only region is an error too.

Bad:

    memcpy(_sdata, _sidata, _edata - _sdata);  /* counts words, not bytes */

Good:

    memcpy(_sdata, _sidata, (char *)_edata - (char *)_sdata);
"""

from collections.abc import Iterator

from keepmark.checks.rule import Needs, rule
from keepmark.explain.startup import calls_to, who
from keepmark.explain.unset import finding_for
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.unset import Verdict, unset_in

CODE = Code("not-copied", Severity.ERROR, __doc__)


@rule(CODE, needs=Needs.SECTIONS)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    if not (unset := unset_in(image)):
        return
    for miss in unset.misses:
        if not miss.section.has_contents or miss.verdict is Verdict.OPEN:
            continue
        finding = finding_for(image, unset.startup, miss, CODE)
        # C cannot leave a placed variable uninitialised, so zeros may mean that any value will do.
        if miss.symbol and unset.is_chosen(miss.symbol) and unset.is_blank(miss.symbol):
            message = f"{finding.message}; it starts as junk, not as zero"
            other = f"make `{miss.section.name}` `(NOLOAD)` if it needs no initial value"
            assert finding.remedy
            finding = (
                finding._replace(message=message).with_fix(finding.remedy.or_else(other)).error_if(False)
            )
        yield finding
    for symbol in unset.lost_values():
        output = symbol.section.output.name if symbol.section.output else symbol.section.name
        title = unset.startup.placement.title(output)
        reason = f"{title}, which is `(NOLOAD)`, so the image lacks its first value"
        fix = Fix.of(f"store `{output}` in flash with `AT >` in place of `(NOLOAD)`, and copy it at startup")
        message, group = f"`{symbol.name}` lies in {reason}", f"definitions lie in {reason}"
        yield CODE.finding(symbol.name, symbol.place, message, fix, group=group, section=symbol.section.name)
    for symbol, store in unset.stores_to_flash():
        startup, section = unset.startup, symbol.section
        place = startup.placement.at(symbol.address or store.address)
        message = (
            f"`{symbol.name}` lies at {place}, which the script does not make writable; "
            f"{who(startup, store.spot)} stores to it"
        )
        fix = Fix.of(f"put `{section.name}` in RAM, store it in flash with `AT >`, and copy it at startup")
        chain = calls_to(startup, store.spot)
        yield CODE.finding(symbol.name, symbol.place, message, fix, section=section.name, chain=chain)
