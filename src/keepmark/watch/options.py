"""What each word of a compiler's command line is for, in the dialects of GCC and of clang-cl."""

import os
import re
from collections.abc import Iterator, Sequence
from enum import Enum
from functools import lru_cache
from typing import NamedTuple


class Role(Enum):
    INPUT = "input"
    OUTPUT = "output"
    LANGUAGE = "language"
    STAGE = "stage"  # says where the driver stops
    DEPENDENCIES = "dependencies"  # asks for a dependency file
    REPORT = "report"  # changes what is printed or written, not what is compiled; private runs leave it out
    LINK = "link"
    FLAG = "flag"


class Stage(Enum):
    """Where the driver stops. Of several, the first here wins."""

    QUERY = "query"
    PREPROCESS = "preprocess"
    SYNTAX = "syntax"
    PRECOMPILE = "precompile"  # a header, a C++ module's interface, or clang's syntax tree
    ASSEMBLY = "assembly"
    OBJECT = "object"
    LINK = "link"


class Option(NamedTuple):
    role: Role
    words: tuple[str, ...]
    value: str = ""  # a path, a language, or the value of a Stage

    @property
    def is_forced_include(self) -> bool:
        is_forwarded = self.words[0] in FORWARDERS and len(self.words) > 1
        return self.words[is_forwarded].startswith(("-include", "--include", "-imacros", "/FI", "-FI"))


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


STAGES = {
    **dict.fromkeys(_names("-### --version --help --target-help -dumpversion -dumpfullversion"), Stage.QUERY),
    **dict.fromkeys(_names("-dumpmachine -dumpspecs -cc1 -cc1as --analyze"), Stage.QUERY),
    **dict.fromkeys(_names("-ccc-print-phases -ccc-print-bindings -fdriver-only"), Stage.QUERY),
    **dict.fromkeys(_names("-E -M -MM --preprocess --dependencies --user-dependencies"), Stage.PREPROCESS),
    "-fsyntax-only": Stage.SYNTAX,
    **dict.fromkeys(("--precompile", "-emit-ast"), Stage.PRECOMPILE),
    **dict.fromkeys(("-S", "--assemble"), Stage.ASSEMBLY),
    **dict.fromkeys(("-c", "--compile"), Stage.OBJECT),
}
TAKES_VALUE = _names("""
    -o --output -x --language -D -U -I -L -l -A -B -F -T -u -e -z -G -MF -MT -MQ -MJ -include -imacros
    -isystem -iquote -idirafter -iprefix -iwithprefix -iwithprefixbefore -isysroot -imultilib -imultiarch
    -iframework -iwithsysroot -isystem-after -cxx-isystem -ivfsoverlay -include-pch -Xlinker -Xassembler
    -Xpreprocessor -Xclang -Xanalyzer -mllvm -mmlir -target -arch --sysroot --param -specs --specs -aux-info
    -dumpbase -dumpbase-ext -dumpdir -wrapper -framework -weak_framework -rpath -install_name -undefined
    -compatibility_version -current_version -bundle_loader -exported_symbols_list -unexported_symbols_list
    -force_load -filelist -order_file -init -image_base -umbrella -allowable_client -resource-dir --config
    -gcc-toolchain -working-directory --serialize-diagnostics -serialize-diagnostics -index-store-path
    -dependency-file -mthread-model -meabi -ccc-gcc-name -ccc-install-dir --include --imacros --entry
    --define-macro --undefine-macro --include-directory --library-directory --for-linker --force-link
    --std -Tbss -Tdata -Ttext -fdebug-compilation-dir -gen-cdb-fragment-path
    --assert --dump --dumpbase --dumpbase-ext --dumpdir --for-assembler --include-directory-after
    --include-prefix --include-with-prefix --include-with-prefix-after --include-with-prefix-before --prefix
    --print-file-name --print-prog-name --machine -Hd -Hf -J -R -Xf -h -gnatO -fintrinsic-modules-path
    --intrinsic-modules-path --analyzer-output --bootclasspath --classpath --CLASSPATH --dyld-prefix
    --encoding --extdirs --mhwdiv --no-system-header-prefix --system-header-prefix --output-class-directory
    --resource --rtlib --stdlib --vfsoverlay -vfsoverlay -V -b -Xclangas -Xcuda-fatbinary -Xcuda-ptxas -Xflang
    -Xmicrosoft-visualc-tools-root -Xmicrosoft-visualc-tools-version -Xmicrosoft-windows-sdk-root
    -Xmicrosoft-windows-sdk-version -Xmicrosoft-windows-sys-root -Zlinker-input -alias_list -arch_only
    -client_name -darwin-target-variant -darwin-target-variant-triple -dependency-dot -dsym-dir -dylib_file
    -dylinker_install_name -fexperimental-openacc-macro-override -fmodule-implementation-of
    -fmodules-user-build-path -fnew-alignment -ftrapv-handler -hlsl-entry -iapinotes-modules
    -iframeworkwithsysroot -interface-stub-version= -lazy_framework -lazy_library -module-dependency-dir
    -multiply_defined -multiply_defined_unused -object-file-name -pagezero_size -read_only_relocs
    -reexport_framework -reexport_library -seg1addr -seg_addr_table -seg_addr_table_filename
    -segs_read_only_addr -segs_read_write_addr -stdlib++-isystem -sub_library -sub_umbrella -validator-version
    -weak_library -weak_reference_mismatches -arcmt-migrate-report-output -ccc-arcmt-migrate
    -ccc-objcmt-migrate -fxray-instruction-threshold -index-unit-output-path
""")
TAKES_MORE = dict.fromkeys(_names("-sectobjectsymbols -segaddr"), 2)
TAKES_MORE |= dict.fromkeys(_names("-sectalign -sectcreate -sectorder -segcreate -segprot"), 3)
JOINED_AND_SEPARATE = ("-Xarch_", "-Xopenmp-target", "-Xoffload-linker", "-Xoffload-compiler")
GCC_LONG = _names("""
    --all-warnings --ansi --assemble --assert --comments --comments-in-macros --compile --coverage --debug
    --define-macro --dependencies --dump --dumpbase --dumpbase-ext --dumpdir --entry --extra-warnings
    --for-assembler --for-linker --force-link --help --imacros --include --include-barrier --include-directory
    --include-directory-after --include-prefix --include-with-prefix --include-with-prefix-after
    --include-with-prefix-before --language --library-directory --no-line-commands --no-warnings --optimize
    --output --param --pedantic --pie --pipe --prefix --preprocess --profile --save-temps --shared --specs
    --print-file-name --print-prog-name
    --static --symbolic --sysroot --target-help --time --trace-includes --traditional --trigraphs
    --undefine-macro --user-dependencies --verbose --version --write-dependencies --write-user-dependencies
""")
DEPENDENCY_PREFIXES = (
    *("-MD", "-MMD", "-MF", "-MT", "-MQ", "-MP", "-MG", "-MV", "--write-"),
    *("-dependency-file", "-dependency-dot", "-module-dependency-dir"),
)
REPORTS = _names("""
    -v -H -P -C -CC -Q -dM -dD -dN -dI -dU -time --verbose -fdirectives-only -frewrite-includes
    -fpch-preprocess -fuse-line-directives -emit-llvm --comments --comments-in-macros --no-line-commands
    --time --trace-includes -emit-interface-stubs -emit-merged-ifs
""")
REPORT_PREFIXES = (
    *(
        "-MJ",
        "-save-temps",
        "--save-temps",
        "-fdump-",
        "-fopt-info",
        "-ftime-",
        "-aux-info",
        "-dump",
        "--dump",
    ),
    *("--serialize-diag", "-serialize-diag", "-fsave-optimization-record", "-foptimization-record-", "-R"),
    *("-fdiagnostics-", "-fcolor-diagnostics", "-fmessage-length", "-index-store-path", "-fproc-stat-report"),
    *("-fprofile-note", "-fmodule-output", "-fdeps-", "-save-stats", "-gen-cdb-", "-fthin-link-bitcode"),
    *("-fstack-usage", "-fcallgraph-info", "-time=", "-fno-show-", "-fno-diagnostics-", "-wrapper"),
)
LINK_OPTIONS = _names("""
    -Xlinker -u -e -z -s -r -shared -pie -no-pie -rdynamic -nostdlib -nostartfiles -nodefaultlibs -framework
    -rpath -install_name -undefined -force_load -filelist -dynamiclib -bundle --entry --for-linker
""")
LINK_PREFIXES = ("-Wl,", "-l", "-L", "-T", "-fuse-ld=", "--ld-path=")
FORWARDERS = ("-Xclang", "-Xpreprocessor")
# What they may pass on, with how many values follow.
FORWARDED_DEPENDENCIES = dict.fromkeys(_names("-dependency-file -MT -MF -MD -MMD"), 1)
FORWARDED_DEPENDENCIES |= {"-MP": 0, "-sys-header-deps": 0}
FORWARDED = FORWARDED_DEPENDENCIES | dict.fromkeys(_names("-include -include-pch -imacros"), 1)

CL_STAGES = {"c": Stage.OBJECT, "Zs": Stage.SYNTAX, "?": Stage.QUERY, "help": Stage.QUERY}
CL_STAGES |= dict.fromkeys(("E", "EP", "P"), Stage.PREPROCESS)
CL_TAKES_VALUE = _names("""
    D U I FI o imsvc external:I Tc Tp Fo: Fe: Fi: Fp: AI FU winsysroot vctoolsdir vctoolsversion winsdkdir
    winsdkversion diasdkdir headerUnit headerUnit:angle headerUnit:quote reference sourceDependencies
    sourceDependencies:directives
""")
# The options of the other dialect that clang-cl takes too, with a separate value.
CL_SHARED = _names("""
    -Xclang -Xclangas -Xcuda-ptxas -Xflang -Xlinker -mllvm -mmlir -target -resource-dir -ccc-install-dir
    -darwin-target-variant -darwin-target-variant-triple -fdebug-compilation-dir -fmodule-implementation-of
    -vfsoverlay --vfsoverlay -working-directory --config -G -meabi -mthread-model
""")
CL_LANGUAGES = {"C": "c", "P": "c++"}


def read_options(arguments: Sequence[str], is_cl: bool) -> Iterator[Option]:
    count_words, read = (_cl_word_count, _cl_option) if is_cl else (_word_count, _gnu_option)
    position = 0
    while position < len(arguments):
        if arguments[position] == "--":
            yield from (Option(Role.INPUT, (path,), path) for path in arguments[position + 1 :])
            return
        count = count_words(arguments, position)
        yield read(tuple(arguments[position : position + count]))
        position += count


def _word_count(arguments: Sequence[str], position: int) -> int:
    word = arguments[position]
    if word in FORWARDERS and position + 1 < len(arguments):
        return 2 + 2 * FORWARDED.get(arguments[position + 1], 0)
    return 1 + TAKES_MORE.get(word, _in_full(word) in TAKES_VALUE or word.startswith(JOINED_AND_SEPARATE))


def _in_full(word: str) -> str:
    """GCC takes any start of a long option that no other has (find_opt in opts-common.cc)."""
    if not word.startswith("--") or word in GCC_LONG or word in TAKES_VALUE:
        return word
    longer = [name for name in GCC_LONG if name.startswith(word)]
    return longer[0] if len(longer) == 1 else word


@lru_cache(maxsize=4096)  # the commands of a build share most of their options
def _gnu_option(words: tuple[str, ...]) -> Option:
    word = _in_full(words[0])
    if word == "-" or not word.startswith("-"):
        return Option(Role.INPUT, words, word)
    if word in STAGES or word.startswith(("-print-", "--print-", "--help=")):
        return Option(Role.STAGE, words, STAGES.get(word, Stage.QUERY).value)
    for role, short, long in ((Role.OUTPUT, "-o", "--output"), (Role.LANGUAGE, "-x", "--language")):
        if word in (short, long):
            return Option(role, words, words[-1])
        if word.startswith((short, long + "=")) and not word.startswith(("-objcmt-", "-object", "-order_")):
            return Option(role, words, word[2:] if word.startswith(short) else word.partition("=")[2])
    return Option(_gnu_role(words), words)


def _gnu_role(words: tuple[str, ...]) -> Role:
    word = _in_full(words[0])
    is_forwarded = word in FORWARDERS and len(words) > 1
    if word.startswith(DEPENDENCY_PREFIXES) or (is_forwarded and words[1] in FORWARDED_DEPENDENCIES):
        return Role.DEPENDENCIES
    if word.startswith("-Wp,") and without_dependencies(word) == "-Wp":
        return Role.DEPENDENCIES
    if word in REPORTS or word.startswith(REPORT_PREFIXES) or _writes_listing(words):
        return Role.REPORT
    return Role.LINK if word in LINK_OPTIONS or word.startswith(LINK_PREFIXES) else Role.FLAG


def without_dependencies(word: str) -> str:
    """A `-Wp,` option, less what it says of a dependency file."""
    return re.sub(r",-M(?:(?:M?D|[FTQ]),[^,]*|[PG]\b)", "", word) if word.startswith("-Wp,") else word


def _writes_listing(words: tuple[str, ...]) -> bool:
    passed = words[1:] if words[0] == "-Xassembler" else words[0].split(",") if words[0][:4] == "-Wa," else ()
    return any(re.fullmatch(r"-a[cdghlmns]*(=.*)?|--MD.*", option) for option in passed)


def _cl_word_count(arguments: Sequence[str], position: int) -> int:
    word = arguments[position]
    if word in ("/link", "-link"):  # all the rest is the linker's
        return len(arguments) - position
    if word in CL_SHARED:
        return _word_count(arguments, position)
    return 2 if word[:1] in "-/" and word[1:] in CL_TAKES_VALUE else 1


def _cl_option(words: tuple[str, ...]) -> Option:
    word, name = words[0], words[0][1:]
    if word == "-" or word[:1] not in "-/" or (word[:1] == "/" and os.path.isfile(word)):
        return Option(Role.INPUT, words, word)
    if name in CL_STAGES or word in ("-###", "--version", "--help"):
        return Option(Role.STAGE, words, CL_STAGES.get(name, Stage.QUERY).value)
    if name in ("TC", "TP"):
        return Option(Role.LANGUAGE, words, CL_LANGUAGES[name[1]])
    if name.startswith(("Tc", "Tp")):
        return Option(Role.INPUT, words, words[1] if len(words) > 1 else name[2:])
    if output := re.fullmatch(r"(?:F[oe]:?|o(?!penmp))(.*)", name):
        return Option(Role.OUTPUT, words, words[1] if len(words) > 1 else output[1])
    if name.startswith(("showIncludes", "clang:-M", "sourceDependencies")):
        return Option(Role.DEPENDENCIES, words)
    if name.startswith(("FA", "Fa", "Yc", "Yu", "Fp", "showFilenames")):
        return Option(Role.REPORT, words)
    if word.startswith(("-Xclang", "-f", "-R", "-v")):
        return Option(_gnu_role(words), words)
    return Option(Role.LINK if name in ("link", "LD", "LDd") else Role.FLAG, words)
