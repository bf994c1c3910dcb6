"""A shared library links with a name undefined that its own inputs were meant to supply.

A linker lets a shared library leave names undefined, since the program that loads it may define them. So an
archive that stands before its user, or a missing `extern "C"`, shows only when `dlopen` fails. keepmark
reports a name that one of the link's own inputs defines, or nearly. Any other may come from the program, and
`--plugin` checks those.

Bad:

    gcc -shared scan.o libsqueeze.a libpicture.a -o app

Good:

    gcc -shared scan.o libpicture.a libsqueeze.a -o app
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.undefined import culprits
from keepmark.model.failures import Undefined
from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.reach import is_live

CODE = Code("left-undefined", Severity.ERROR, __doc__)


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for name in image.unresolved:
        user = next(filter(is_live, image.users_of(name)), None)
        for culprit in culprits(image, Undefined(name)) if user else ():
            assert user
            need = f"it is needed by `{user.name}` in {user.object.name}"
            message = f"`{image.readable(name)}` is left undefined: {culprit.reason}; {need}"
            if culprit.label:
                yield CODE.finding(name, culprit.label, message, culprit.fix)
            elif (about := culprit.definition) and not culprit.is_about_section:
                finding = CODE.finding(
                    about.name, (about.file or about.object, about.line), message, culprit.fix
                )
                # A static or an overload of the same name may be a coincidence.
                is_meant = (
                    about.cause in (Cause.MEMBER_NOT_LOADED, Cause.LTO_DROPPED) and about.symbol == name
                )
                yield finding.error_if(is_meant or culprit.is_about_linkage)
