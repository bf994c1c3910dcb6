"""A C++ object that registers itself lies in an archive member that the linker did not load.

Such an object needs no attribute to be lost. A test or a plug-in in a static library is constructed only if
something else makes the linker load its member. keepmark finds these from the objects, so prebuilt archives
count too. They are reported under the cause of the loss, `member-not-loaded`.

Bad:

    g++ main.o libtests.a -o app

Good:

    g++ main.o -Wl,--whole-archive libtests.a -Wl,--no-whole-archive -o app
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.checks.victims import HARMLESS, initialiser_verdict
from keepmark.explain.causes import LOST
from keepmark.explain.members import way_to_load_unnamed
from keepmark.link.facts import base_name
from keepmark.model.fates import Cause
from keepmark.model.findings import Finding
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.unloaded import Hook, UnloadedMember, unloaded_of

CODE = LOST[Cause.MEMBER_NOT_LOADED]


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for member in unloaded_of(image).with_static_objects():
        yield from _never_run(image, member)


def _never_run(image: LinkedImage, member: UnloadedMember) -> Iterator[Finding]:
    file, verdict = member.object, initialiser_verdict(member) or HARMLESS
    fix = way_to_load_unnamed(image.symtab, file.row)._replace(otherwise=())
    doubt = ", though each may only serve its own member" * member.may_serve_offers(Hook.INITIALISER)
    group = f"static initialisers never run: nothing made the linker load their members of {file.path}{doubt}"
    names = list(map(image.readable, member.facts.objects if member.facts else ()))
    for name in dict.fromkeys(names) or [base_name(file.member or file.path)]:
        what = f"`{name}` is never constructed" if names else f"the initialisers of {name} never run"
        message = f"{what}: nothing made the linker load {file.label}"
        yield verdict.on(CODE.finding(name, (file.source or file.label, None), message, fix, group=group))
