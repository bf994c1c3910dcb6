"""Splitting a GNU-style linker command line into options, their values, and inputs."""

import re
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
LETTERS_WITH_VALUE = "aAbcCefFGhIlLmoOPRTuyYz"
# GNU ld takes any unique prefix of a long option. These are its options that take a value,
GNU_WITH_VALUE = """
    Map Tbss Tdata Tldata-segment Trodata-segment Ttext Ttext-segment architecture assert audit auxiliary
    compress-debug-sections ctf-share-types dT default-script defsym depaudit dependency-file dynamic-linker
    dynamic-list entry error-handling-script exclude-libs export-dynamic-symbol export-dynamic-symbol-list
    filter fini flto-partition format fuse-ld gpsize hash-size hash-style ignore-unresolved-symbol image-base
    init just-symbols library library-path max-cache-size mri-script oformat orphan-handling out-implib output
    plugin plugin-opt remap-inputs remap-inputs-file require-defined retain-symbols-file rpath rpath-link
    script section-ordering-file section-start soname sort-section spare-dynamic-tags sysroot task-link
    trace-symbol undefined unresolved-symbols version-exports-section version-script wrap

    in-implib non-bit-addressable-registers-mask pmem-wrap-around stub-group-size target2 thumb-entry
    vfp11-denorm-fix

    base-file dll-search-prefix exclude-modules-for-implib exclude-symbols file-alignment heap
    major-image-version major-os-version major-subsystem-version minor-image-version minor-os-version
    minor-subsystem-version output-def pdb section-alignment stack subsystem
""".split()  # noqa: SIM905
# and these are its flags that bear on the analysis or on a private link.
GNU_FLAGS = """
    Bdynamic Bshareable Bstatic as-needed call_shared cref discard-all dll dynamic-list-cpp-new
    dynamic-list-cpp-typeinfo dynamic-list-data end-lib exclude-all-symbols export-all-symbols export-dynamic
    fatal-warnings gc-keep-exported gc-sections no-as-needed no-export-dynamic no-gc-sections
    no-print-gc-sections no-whole-archive non_shared pop-state print-gc-sections print-map print-map-discarded
    print-map-locals print-memory-usage print-output-format push-state relocatable shared start-lib static
    stats strip-all trace verbose whole-archive
""".split()  # noqa: SIM905
OTHERS_WITH_VALUE = """
    android-memtag-mode build-id-chunk-size-for-treehash build-id-min-file-size-for-treehash
    call-graph-ordering-file chroot compress-sections debug directory error-limit flavor
    hash-bucket-empty-fraction icf icf-iterations incremental-base incremental-patch irpgo-profile keep-unique
    load-pass-plugin lto-known-safe-vtables mllvm opt-remarks-filename opt-remarks-format
    opt-remarks-hotness-threshold opt-remarks-passes optimize pack-dyn-relocs print-symbol-counts
    print-symbol-order reproduce rosegment-gap rsp-quoting spare-program-headers
    split-stack-adjust-size symbol-ordering-file thinlto-cache-policy thinlto-distributor-arg
    thinlto-remote-compiler-arg thinlto-remote-compiler-prepend-arg thread-count thread-count-final
    thread-count-initial thread-count-middle time-trace-granularity undefined-glob warn-backrefs-exclude
    why-extract why-live
""".split()  # noqa: SIM905
NAMES_WITH_VALUE = frozenset([*LETTERS_WITH_VALUE, *GNU_WITH_VALUE, *OTHERS_WITH_VALUE])
# The other linkers take these as flags, or with `=`.
ALSO_WITH_VALUE = {"lld": ("threads", "shuffle-sections"), "mold": ("unique", "package-metadata")}
# Flags that would otherwise read as a letter and its value, or as a prefix of another option.
OTHER_FLAGS = ("unique", "omagic", "fork", "flto", "help", "version", "dc", "dp", "pie", "relax")
# Only some targets or releases have these, so a prefix that also fits another option means that one.
NOT_EVERYWHERE = re.compile(r"audit|depaudit|exclude-[ams]|export-all|dll|gc-keep|image-|out-|section-[ao]")
BY_PREFIX = sorted([*GNU_FLAGS, *GNU_WITH_VALUE], key=lambda name: bool(NOT_EVERYWHERE.match(name)))
KNOWN_NAMES = NAMES_WITH_VALUE.union(LONG_NAMES, GNU_FLAGS, OTHER_FLAGS)


def split_arguments(words: Sequence[str], linker: str = "bfd") -> Iterator[Argument]:
    position = 0
    while position < len(words):
        argument = _argument(words[position], words[position + 1 : position + 2], linker)
        position += len(argument.words)
        yield argument


def _argument(word: str, following: Sequence[str], linker: str) -> Argument:
    if not word.startswith("-") or word == "-":
        return Argument(INPUT, word, (word,))
    if word == "-G" and linker in ("bfd", "gold") and not "".join(following)[:1].isdigit():
        return Argument("shared", "", (word,))
    name, equals, value = word.lstrip("-").partition("=")
    if linker == "bfd" and not word.startswith(("-l", "-o")):
        name = _in_full(name)
    given: tuple[str, ...] = (word,)
    if _has_joined_value(word, name, equals):
        name, value = word[1], word[2:]
    elif not equals and (name in NAMES_WITH_VALUE or name in ALSO_WITH_VALUE.get(linker, ())):
        value, given = "".join(following), (word, *following)
    return Argument(LONG_NAMES.get(name, name), value, given)


def _in_full(name: str) -> str:
    if len(name) < 2 or name in KNOWN_NAMES:
        return name
    return next((full for full in BY_PREFIX if full.startswith(name)), name)


def _has_joined_value(word: str, name: str, equals: str) -> bool:
    """Whether it is like `-lm` or `-Tboard.ld`, and not a long option with one dash."""
    if word[1] not in LETTERS_WITH_VALUE or len(word) == 2:
        return False
    if len(name) == 1 and equals:
        return True
    return name not in KNOWN_NAMES and (word[1] in "lLRTzo" or "-" not in name)
