"""A CPU, feature or ABI that a file was compiled for did not reach LTO's code generator.

Under LTO, machine code is made at link time, from the link's options. keepmark compiles an empty function
with the file's options and no LTO, and compares that object's header and build attributes with those of LTO's
output, on Arm, RISC-V, LoongArch, MIPS and PowerPC64. Another ABI is an error, since such code passes
arguments in other registers than the libraries expect. Another CPU is a note, since each function normally
keeps its own.

Bad:

    clang --target=loongarch64-linux-gnu -mabi=lp64s -flto -c scale.c

Good:

    clang --target=loongarch64-linux-gnusf -mabi=lp64s -flto -c scale.c
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.explain.conventions import conventions_of
from keepmark.explain.findings import and_more
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.fixes import Fix, LinkOption
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage, Object
from keepmark.record.targets import AttributeChange

CODE = Code("attribute-changed", Severity.ERROR, __doc__)


@rule(CODE)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    for change in image.targets.changes if image.targets else ():
        sources = [Object(image, file).source or "" for file in change.files]
        outcome = "LTO's output is marked as" if change.is_label else "LTO generated code for"
        verb = "were" if sources[1:] else "was"
        message = f"{and_more(sources)} {verb} compiled for {change.compiled}, and {outcome} {change.linked}"
        finding = CODE.finding(change.attribute, (sources[0], None), message, _fix(image, change))
        yield finding.error_if(change.attribute == "ABI" and (not change.is_label or image.failure))


def _fix(image: LinkedImage, change: AttributeChange) -> Fix:
    if change.missing:
        return Fix.of(LinkOption(tuple(change.missing)))
    if change.attribute == "ABI" and change.compiled.startswith(("lp64", "ilp32")):
        option = conventions_of(image.symtab).linker_option(f"-plugin-opt=-target-abi={change.compiled}")
        return Fix.of(option).or_else("name the ABI in `--target`, since the driver does not pass it on")
    return Fix.of("name it in `--target`").or_else("compile these files with `-fno-lto`")
