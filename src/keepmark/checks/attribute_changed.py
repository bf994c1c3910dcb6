"""A CPU, feature or ABI that a file was compiled for did not reach LTO's code generator."""

from collections.abc import Iterator

from keepmark.explain.conventions import conventions_of
from keepmark.model.findings import Code, Finding, Severity
from keepmark.policy.model import Policy
from keepmark.query.catalogue import shown_path
from keepmark.query.image import Image
from keepmark.record import codec
from keepmark.record.targets import Change

CODE = Code(
    "attribute-changed",
    Severity.ERROR,
    "A CPU, feature or ABI that a file was compiled for did not reach LTO's code generator.",
    "keepmark compiles an empty function with the file's options and no LTO, and compares that object's "
    "header and build attributes with those of LTO's output: on Arm, RISC-V, LoongArch, MIPS and PowerPC64. "
    "Another ABI is an error. Another CPU is a note, since each function normally keeps its own.",
)
CODES = (CODE,)
MOST_NAMED = 4


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    targets = image.record.part(codec.TARGETS)
    for change in targets.changes if targets else ():
        units = (image.catalogue.units[file][0] for file in change.files)
        sources = [shown_path(unit.source, unit.directory) for unit in units]
        named = ", ".join(sources[:MOST_NAMED]) + f" and {len(sources) - MOST_NAMED:,} more" * (
            len(sources) > MOST_NAMED
        )
        outcome = "LTO's output is marked as" if change.is_label else "LTO generated code for"
        verb = "were" if sources[1:] else "was"
        message = f"{named} {verb} compiled for {change.compiled}, and {outcome} {change.linked}"
        is_error = change.attribute == "ABI" and (not change.is_label or image.record.failure is not None)
        finding = CODE.finding(change.attribute, (sources[0], None), message, _fix(image, change))
        yield finding._replace(severity=Severity.ERROR if is_error else Severity.NOTE)


def _fix(image: Image, change: Change) -> str:
    if change.missing:
        return f"Link with the options of the compile: `{' '.join(change.missing)}`."
    if change.attribute == "ABI" and change.compiled.startswith(("lp64", "ilp32")):
        option = conventions_of(image.catalogue).linker_option(f"-plugin-opt=-target-abi={change.compiled}")
        return f"The driver does not pass the ABI on: link with {option}, or name the ABI in `--target`."
    return "The driver does not pass this on: name it in `--target`, or compile these files with `-fno-lto`."
