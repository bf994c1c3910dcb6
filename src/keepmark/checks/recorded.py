"""A mark that does nothing where it stands, or inputs of LTO that disagree.

Only the compile or the link can see these, so they are found then, and the record carries them. Each has a
code of its own.

Bad:

    extern const char stamp[] __attribute__((used));

Good:

    __attribute__((used, retain)) const char stamp[] = "v1";
"""

from collections.abc import Iterator

from keepmark.checks.rule import rule
from keepmark.model.findings import Code, Finding, Severity
from keepmark.model.units import Unit
from keepmark.policy.model import Policy
from keepmark.query.items import LinkedImage
from keepmark.query.symtab import shown_path

CODES = (
    Code(
        "mark-on-declaration",
        Severity.ERROR,
        """
        The mark stands on a declaration where it does nothing.

        `used` and `retain` are ignored on a variable declaration that defines nothing, and when they first
        appear after the definition. Move the mark to the definition.
        """,
    ),
    Code(
        "mark-on-wrong-subject",
        Severity.ERROR,
        """
        The mark stands on something that cannot carry it, or is misspelt.

        Types, fields, parameters and automatic variables have no symbol to keep, and `retain` takes no
        argument. Mark a function, or a variable with static storage.
        """,
    ),
    Code(
        "rides-along",
        Severity.NOTE,
        """
        `--enforce` retained a section that holds other definitions too.

        The linker keeps or collects a section whole, and keepmark splits none: scripts may rely on it.
        Compile with `-ffunction-sections -fdata-sections`, or give the definition a section of its own.
        """,
    ),
    Code(
        "kept-without-owner",
        Severity.NOTE,
        """
        `keepmark.retain_with` could not be made exact, so the definition is always kept.

        The owner is in another file, is naked, or is a variable that this format cannot follow. Name an
        ordinary function of the same file as the owner.
        """,
    ),
    Code(
        "flag-conflict",
        Severity.ERROR,
        """
        Bitcode inputs give one module flag different values.

        LLVM stops at the first such conflict and may blame `ld-temp.o`; keepmark lists each, with its
        files. Compile every file with the same value of the option that sets the flag.
        """,
    ),
    Code(
        "flag-required",
        Severity.ERROR,
        """
        A bitcode input requires a value of a module flag that the merged module lacks.

        The requirement is itself a flag, of behaviour Require.
        """,
    ),
    Code(
        "flag-weakened",
        Severity.NOTE,
        """
        Merging the modules weakens a module flag, and LLVM does not say so.

        One file built without branch protection turns it off for the merged module, for example.
        """,
    ),
    Code(
        "flag-differs",
        Severity.NOTE,
        """
        Bitcode inputs differ in a module flag of behaviour Warning.

        The merged module has one of the values.
        """,
    ),
    Code(
        "arc-marker-legacy",
        Severity.NOTE,
        """
        A bitcode input has the ARC return-value marker in its old form.

        LLVM upgrades it to a value that conflicts with the one that clang writes today. Compile it again,
        or merge the modules with `keepmark ir link`.
        """,
    ),
    Code(
        "arc-marker-missing",
        Severity.NOTE,
        """
        An ARM bitcode input takes over autoreleased return values, and has no ARC marker.

        The program is correct, but every such value goes through the autorelease pool.
        """,
    ),
    Code(
        "option-not-carried",
        Severity.NOTE,
        """
        A code-generation option was given to a compile for LTO, and not to the link.

        Under LTO machine code is made at link time, and IR does not record this option. Repeat it on the
        link command.
        """,
    ),
)


@rule(*CODES, explains_failure=True)
def find(image: LinkedImage, policy: Policy) -> Iterator[Finding]:
    yield from image.recorded_findings
    for unit in image.units:
        yield from in_source(unit)


def in_source(unit: Unit) -> Iterator[Finding]:
    for finding in unit.findings:
        yield finding._replace(file=finding.file and shown_path(finding.file, unit.directory))
