"""The causes and finding codes that scripts rely on, and what each means."""

from enum import StrEnum
from typing import NamedTuple


class Cause(StrEnum):
    """Why a definition was lost."""

    NOT_EMITTED = "not-emitted"
    INLINED = "inlined"
    FOLDED = "folded"
    ATTRIBUTE_IGNORED = "attribute-ignored"
    MEMBER_NOT_LOADED = "member-not-loaded"
    OVERRIDDEN = "overridden"
    LTO_DROPPED = "lto-dropped"
    START_STOP_GC = "start-stop-gc"
    SCRIPT_DISCARD = "script-discard"
    UNREFERENCED = "unreferenced"
    UNEXPLAINED = "unexplained"


# How a definition goes when nothing needs it.
UNNEEDED = (Cause.NOT_EMITTED, Cause.INLINED, Cause.LTO_DROPPED, Cause.UNREFERENCED)

UNDEFINED_SYMBOL = "undefined-symbol"
REQUIRED_MISSING = "required-missing"
FORBIDDEN_PRESENT = "forbidden-present"
OVER_BUDGET = "over-budget"
UNUSED_ALLOW = "unused-allow"
ERROR = "error"
NOTE = "note"


class Description(NamedTuple):
    summary: str
    detail: str
    remedy: str = ""


LOST = {
    "not-emitted": Description(
        "The compiler emitted no definition.",
        "A static or inline definition that nothing uses never reaches the object file. `retain`, "
        "`section` and `annotate` do not change that: they say what to do with a definition if it is "
        "emitted.",
        "Add `used`. It binds the compiler; on ELF the linker needs `retain` or KEEP as well.",
    ),
    "inlined": Description(
        "Its code lives on inside its callers; the symbol, and any `section` placement, is gone.",
        "A function meant to run from RAM then runs from wherever its caller is.",
        "Add `noinline`.",
    ),
    "folded": Description(
        "The compiler ran this constructor itself and stored its results as data.",
        "The program behaves the same, so this is only a note.",
    ),
    "attribute-ignored": Description(
        "The toolchain ignored the mark that would have kept it.",
        "arm-none-eabi-gcc and MinGW gcc pass `__has_attribute(retain)` and then ignore `retain`; clang "
        "drops it with an external assembler; GCC drops `section` on template members.",
        "Use KEEP in the linker script or `-u NAME`, or build with `keepmark run --enforce`.",
    ),
    "member-not-loaded": Description(
        "Nothing pulled its archive member in.",
        "A linker loads a member only to satisfy an undefined symbol. No mark changes that, and a weak "
        "default that is already loaded leaves nothing undefined.",
        "Link with `-u NAME` for a name that only this member defines, or link the object itself.",
    ),
    "overridden": Description(
        "Another definition won.",
        "A strong definition beats a weak one; of two weak ones, or two copies of an inline one, the "
        "first wins.",
        "Make the one that you want strong, or link it first.",
    ),
    "lto-dropped": Description(
        "Link-time optimisation removed it before the linker's roots applied.",
        "LTO sees neither KEEP nor references from inline assembly.",
        "Add `used`.",
    ),
    "start-stop-gc": Description(
        "Live code reads its section's bounds, which this linker does not count as a reference.",
        "lld 13 and later, and GNU ld with `-z start-stop-gc`, collect a table that is reached only "
        "through `__start_NAME` and `__stop_NAME`.",
        "Add `retain` to the entries, or link with `-z nostart-stop-gc`.",
    ),
    "script-discard": Description(
        "A linker script discards it.",
        "The first pattern that matches a section takes it, so an earlier /DISCARD/ beats KEEP and `retain`.",
        "Narrow the pattern, or place the section above it.",
    ),
    "unreferenced": Description(
        "The linker's garbage collection found no path to it.",
        "On ELF, `used` binds only the compiler.",
        "Add `retain`, put its section under KEEP, or link with `-u NAME`.",
    ),
}
KEPT = {
    "entry": Description(
        "The entry point reaches it.", "That is `-e`, the script's ENTRY, or the linker's default."
    ),
    "init-fini": Description(
        "A constructor or destructor reaches it.",
        "These run before and after `main`, with no call to them in sight.",
    ),
    "retain": Description(
        "It is marked to be retained, or something so marked reaches it.",
        "The mark is SHF_GNU_RETAIN on ELF, `no_dead_strip` on Mach-O and an /INCLUDE directive on COFF.",
    ),
    "script-keep": Description(
        "KEEP in a linker script reaches it.", "That may be GNU ld's built-in script."
    ),
    "script-reference": Description(
        "A linker script names it, or something that reaches it.",
        "EXTERN counts in every linker; a use in an expression counts in gold and lld.",
    ),
    "command-line": Description(
        "The command line names it, or something that reaches it.", "That is `-u` and the like."
    ),
    "exported": Description(
        "The dynamic symbol table reaches it.",
        "A shared library exports what is not hidden. An executable exports what `-rdynamic` or a "
        "dynamic list asks for, and what a shared library on the link line refers to.",
    ),
    "start-stop": Description(
        "The rules for `__start_` and `__stop_` symbols keep it.",
        "GNU ld and gold keep a section named like a C identifier when live code reads its bounds, and "
        "mold 1 always does. lld does not, so a change of linker can lose it.",
        "Add `retain` to keep it with any linker.",
    ),
    "no-gc": Description(
        "Garbage collection is off, or cannot collect its section or one that reaches it.",
        "Notes are never collected; nor, in some linkers, are exception tables and personality routines.",
    ),
}
OTHER = {
    "unexplained": Description(
        "keepmark cannot say why.",
        "The fate comes from the real tools, and keepmark's model of them disagrees or lacks the evidence.",
    ),
    "mark-on-declaration": Description(
        "The mark stands on a declaration where it does nothing.",
        "`used` and `retain` are ignored on a variable declaration that defines nothing, and when they "
        "first appear after the definition.",
        "Move the mark to the definition.",
    ),
    "mark-on-wrong-subject": Description(
        "The mark stands on something that cannot carry it, or is misspelt.",
        "Types, fields, parameters and automatic variables have no symbol to keep, and `retain` takes no "
        "argument.",
        "Mark a function, or a variable with static storage.",
    ),
    REQUIRED_MISSING: Description(
        "keepmark.toml requires a definition that is not in the image.",
        "The finding says at which stage it was lost, or that no input defines it.",
    ),
    FORBIDDEN_PRESENT: Description(
        "keepmark.toml forbids a symbol that the image holds or imports.",
        "The finding shows the chain that keeps it, and the best place to cut in your own code.",
    ),
    OVER_BUDGET: Description(
        "The image, or its part in a memory region, is larger than keepmark.toml allows.",
        "The size is that of all the sections that take room in the running program.",
        "See what costs most with `keepmark size`, or what grew with `keepmark diff`.",
    ),
    UNUSED_ALLOW: Description(
        "An entry of `allow` in keepmark.toml matches no marked definition.",
        "It may be misspelt, or what it excused may be gone.",
        "Correct it, or remove it.",
    ),
    "rides-along": Description(
        "`--enforce` retained a section that holds other definitions too.",
        "The linker keeps or collects a section whole, and keepmark splits none: scripts may rely on it.",
        "Compile with `-ffunction-sections -fdata-sections`, or give the definition a section of its own.",
    ),
    "kept-without-owner": Description(
        "`keepmark.retain_with` could not be made exact, so the definition is always kept.",
        "The owner is in another file, is naked, or is a variable that this format cannot follow.",
        "Name an ordinary function of the same file as the owner.",
    ),
    "flag-conflict": Description(
        "Bitcode inputs give one module flag different values.",
        "LLVM stops at the first such conflict and may blame `ld-temp.o`; keepmark lists each, with its "
        "files.",
        "Compile every file with the same value of the option that sets the flag.",
    ),
    "flag-required": Description(
        "A bitcode input requires a value of a module flag that the merged module lacks.",
        "The requirement is itself a flag, of behaviour Require.",
    ),
    "flag-weakened": Description(
        "Merging the modules weakens a module flag, and LLVM does not say so.",
        "One file built without branch protection turns it off for the merged module, for example.",
    ),
    "flag-differs": Description(
        "Bitcode inputs differ in a module flag of behaviour Warning.",
        "The merged module has one of the values.",
    ),
    "arc-marker-legacy": Description(
        "A bitcode input has the ARC return-value marker in its old form.",
        "LLVM upgrades it to a value that conflicts with the one that clang writes today.",
        "Compile it again, or merge the modules with `keepmark ir link`.",
    ),
    "arc-marker-missing": Description(
        "An ARM bitcode input takes over autoreleased return values, and has no ARC marker.",
        "The program is correct, but every such value goes through the autorelease pool.",
    ),
    "option-not-carried": Description(
        "A code-generation option was given to a compile for LTO, and not to the link.",
        "Under LTO machine code is made at link time, and IR does not record this option.",
        "Repeat it on the link command.",
    ),
    UNDEFINED_SYMBOL: Description(
        "The link failed for want of a symbol, and keepmark found what was meant to define it.",
        'Examples are a C++ handler with no `extern "C"`, and `__start_NAME` where no section NAME is left.',
    ),
}
DESCRIPTIONS = LOST | KEPT | OTHER
