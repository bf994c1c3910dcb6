"""Splitting a GNU-style linker command line into options, their values, and inputs."""

from collections.abc import Iterator, Sequence

from keepmark.link.arguments import INPUT, Argument

LONG_NAMES = {
    "b": "format",
    "e": "entry",
    "h": "soname",
    "l": "library",
    "L": "library-path",
    "o": "output",
    "R": "just-symbols",
    "T": "script",
    "u": "undefined",
    "y": "trace-symbol",
    "dT": "default-script",
    "E": "export-dynamic",
    "M": "print-map",
    "r": "relocatable",
    "i": "relocatable",
    "Ur": "relocatable",
    "s": "strip-all",
    "x": "discard-all",
    "t": "trace",
    "Bshareable": "shared",
    "dn": "Bstatic",
    "static": "Bstatic",
    "non_shared": "Bstatic",
    "dy": "Bdynamic",
    "call_shared": "Bdynamic",
}
LETTERS_WITH_VALUE = "aAbcefFGhIlLmoOPRTuyYz"
WORDS_WITH_VALUE = """
    Map Tbss Tdata Tldata-segment Trodata-segment Ttext Ttext-segment architecture assert audit auxiliary
    base-file call-graph-ordering-file chroot compress-debug-sections compress-sections dT default-script
    defsym depaudit dependency-file dynamic-linker dynamic-list entry error-handling-script error-limit
    exclude-libs exclude-symbols export-dynamic-symbol export-dynamic-symbol-list file-alignment filter fini
    flavor format gpsize hash-style heap icf-iterations ignore-unresolved-symbol image-base in-implib init
    just-symbols keep-unique library library-path major-image-version major-os-version
    major-subsystem-version minor-image-version minor-os-version minor-subsystem-version mllvm mri-script
    oformat opt-remarks-filename opt-remarks-format opt-remarks-passes orphan-handling out-implib output
    output-def pack-dyn-relocs plugin plugin-opt print-symbol-counts print-symbol-order remap-inputs
    remap-inputs-file reproduce require-defined retain-symbols-file rpath rpath-link script
    section-alignment section-ordering-file section-start soname sort-section spare-dynamic-tags stack
    stub-group-size subsystem symbol-ordering-file sysroot target2 task-link thread-count trace-symbol
    undefined undefined-glob unresolved-symbols version-exports-section version-script why-extract why-live
    wrap
"""
NAMES_WITH_VALUE = frozenset([*LETTERS_WITH_VALUE, *WORDS_WITH_VALUE.split()])
# Long options that would otherwise read as a letter and its value
LONG_FLAGS = frozenset({"unique", "omagic", "cref", "fork"})


def split_arguments(words: Sequence[str]) -> Iterator[Argument]:
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-") or word == "-":
            yield Argument(INPUT, word, (word,))
            continue
        name, equals, value = word.lstrip("-").partition("=")
        given: tuple[str, ...] = (word,)
        if _has_joined_value(word, name, equals):
            name, value = word[1], word[2:]
        elif name in NAMES_WITH_VALUE and not equals:
            value = next(remaining, "")
            given = (word, value)
        yield Argument(LONG_NAMES.get(name, name), value, given)


def _has_joined_value(word: str, name: str, equals: str) -> bool:
    """Whether it is like `-lm` or `-Tboard.ld`, and not a long option with one dash."""
    if word[1] not in LETTERS_WITH_VALUE or len(word) == 2:
        return False
    if len(name) == 1 and equals:
        return True
    if name in NAMES_WITH_VALUE or name in LONG_NAMES or name in LONG_FLAGS:
        return False
    return word[1] in "lLRTzo" or "-" not in name
