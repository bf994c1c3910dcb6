"""What each cause of a fate means."""

from keepmark.model.fates import Cause
from keepmark.model.findings import Code, Severity

_LOST = (
    Code(
        "not-emitted",
        Severity.ERROR,
        """
        The compiler emitted no definition.

        A static or inline definition that nothing uses never reaches the object file. `retain`, `section`
        and `annotate` do not change that: they say what to do with a definition if it is emitted. Add
        `used`. It binds the compiler; on ELF the linker needs `retain` or KEEP as well.
        """,
    ),
    Code(
        "inlined",
        Severity.ERROR,
        """
        Its code lives on inside its callers; the symbol, and any `section` placement, is gone.

        A function meant to run from RAM then runs from wherever its caller is. Add `noinline`.
        """,
    ),
    Code(
        "folded",
        Severity.NOTE,
        """
        The compiler ran this constructor itself and stored its results as data.

        The program behaves the same, and needs no fix.
        """,
    ),
    Code(
        "attribute-ignored",
        Severity.ERROR,
        """
        The toolchain ignored the mark that would have kept it.

        arm-none-eabi-gcc and MinGW gcc pass `__has_attribute(retain)` and then ignore `retain`; clang drops
        it with an external assembler; GCC drops `section` on template members. Use KEEP in the linker
        script or `-u NAME`, or build with `keepmark run --enforce`.
        """,
    ),
    Code(
        "member-not-loaded",
        Severity.ERROR,
        """
        Nothing pulled its archive member in.

        A linker loads a member only to satisfy an undefined symbol. No mark changes that, and a weak
        default that is already loaded leaves nothing undefined. Link with `-u NAME` for a name that only
        this member defines, or link the object itself.
        """,
    ),
    Code(
        "overridden",
        Severity.ERROR,
        """
        Another definition won.

        A strong definition beats a weak one; of two weak ones, or two copies of an inline one, the first
        wins. Make the one that you want strong, or link it first.
        """,
    ),
    Code(
        "lto-dropped",
        Severity.ERROR,
        """
        Link-time optimisation removed it before the linker's roots applied.

        LTO sees neither KEEP nor references from inline assembly. Add `used`.
        """,
    ),
    Code(
        "start-stop-gc",
        Severity.ERROR,
        """
        Live code reads its section's bounds, which this linker does not count as a reference.

        lld 13 and later, and GNU ld with `-z start-stop-gc`, collect a table that is reached only through
        `__start_NAME` and `__stop_NAME`. Add `retain` to the entries, or link with `-z nostart-stop-gc`.
        """,
    ),
    Code(
        "script-discard",
        Severity.ERROR,
        """
        A linker script discards it.

        The first pattern that matches a section takes it, so an earlier /DISCARD/ beats KEEP and `retain`.
        Narrow the pattern, or place the section above it.
        """,
    ),
    Code(
        "unreferenced",
        Severity.ERROR,
        """
        The linker's garbage collection found no path to it.

        On ELF, `used` binds only the compiler. Add `retain`, put its section under KEEP, or link with `-u
        NAME`.
        """,
    ),
    Code(
        "unexplained",
        Severity.ERROR,
        """
        keepmark cannot say why.

        The fate comes from the real tools, and keepmark's model of them disagrees or lacks the evidence.
        """,
    ),
)
LOST = {Cause(each.name): each for each in _LOST}
# What `diff` gives for a symbol that one side lacks, and `why` for a step, where no cause above applies.
OTHER = (
    Code(
        "not-defined",
        None,
        """
        No input of that link defines it.

        It was not written yet, or the compiler inlined or dropped it. `diff` says so of a symbol that only
        the other link has.
        """,
    ),
    Code(
        "aliased",
        None,
        """
        In that link, its name stands for the bytes of another definition.

        `diff` counts those bytes once, under the other name.
        """,
    ),
    Code(
        "same-section",
        None,
        """
        It stays because it shares an input section with something that is kept.

        A linker drops only whole sections. Compile with `-ffunction-sections` and `-fdata-sections` to let
        each definition go by itself.
        """,
    ),
)
KEPT = (
    Code(
        "entry",
        None,
        """
        The entry point reaches it.

        That is `-e`, the script's ENTRY, or the linker's default.
        """,
    ),
    Code(
        "init-fini",
        None,
        """
        A constructor or destructor reaches it.

        These run before and after `main`, with no call to them in sight.
        """,
    ),
    Code(
        "retain",
        None,
        """
        It is marked to be retained, or something so marked reaches it.

        The mark is SHF_GNU_RETAIN on ELF, `no_dead_strip` on Mach-O and an /INCLUDE directive on COFF.
        """,
    ),
    Code(
        "script-keep",
        None,
        """
        KEEP in a linker script reaches it.

        That may be GNU ld's built-in script.
        """,
    ),
    Code(
        "script-reference",
        None,
        """
        A linker script names it, or something that reaches it.

        EXTERN counts in every linker; a use in an expression counts in gold and lld.
        """,
    ),
    Code(
        "command-line",
        None,
        """
        The command line names it, or something that reaches it.

        That is `-u` and the like.
        """,
    ),
    Code(
        "exported",
        None,
        """
        The dynamic symbol table reaches it.

        A shared library exports what is not hidden. An executable exports what `-rdynamic` or a dynamic
        list asks for, and what a shared library on the link line refers to.
        """,
    ),
    Code(
        "start-stop",
        None,
        """
        The rules for `__start_` and `__stop_` symbols keep it.

        GNU ld and gold keep a section named like a C identifier when live code reads its bounds, and mold 1
        always does. lld does not, so a change of linker can lose it. Add `retain` to keep it with any
        linker.
        """,
    ),
    Code(
        "vector-table",
        None,
        """
        The vector table reaches it.

        Only an image with no record has this cause. A watched link names what keeps the table.
        """,
    ),
    Code(
        "no-gc",
        None,
        """
        Garbage collection is off, or cannot collect its section or one that reaches it.

        Notes are never collected; nor, in some linkers, are exception tables and personality routines.
        """,
    ),
)
