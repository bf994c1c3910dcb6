"""Every guess that keepmark makes from a name, each with its reason and its source.

A verdict should rest on what an image holds and does, and not on what someone called it. What stands here
are the cases where the name is itself the subject, such as a misspelt handler, or where a toolchain's own
naming is the only evidence. Patterns are compiled on first use, since every command imports this module.
"""

import os
import re
from collections.abc import Iterable
from enum import IntEnum
from functools import cache

# What toolchains call their own things. The user does not choose these names.


def is_c_family(source: str) -> bool:
    """Whether a driver compiles this file as C, C++ or Objective-C. Source: GCC's manual, Overall Options."""
    return re.fullmatch(r"(?i).*\.(c|cc|cp|cpp|cxx|c\+\+|i|ii|m|mm)|-", source) is not None


def is_linkers_own(symbol: str) -> bool:
    """Whether an ELF linker defines it once something refers to it. Source: lld's `addReservedSymbols`."""
    tables = (
        r"_GLOBAL_OFFSET_TABLE_|_DYNAMIC|_TLS_MODULE_BASE_|\.TOC\.|__(start|stop)_\w+|__\w+_array_(start|end)"
    )
    places = r"__(ehdr|executable|bss)_start|__dso_handle|_?(end|etext|edata)"
    return re.fullmatch(f"{tables}|{places}", symbol) is not None


def sanitizer_of(symbol: str) -> str | None:
    """What `-fsanitize=` calls the one whose runtime has this name. Source: compiler-rt's headers."""
    kinds = {"a": "address", "hwa": "hwaddress", "l": "leak", "m": "memory", "t": "thread", "ub": "undefined"}
    found = re.match(r"_{2,3}([a-z]+)san_", symbol)
    return kinds.get(found[1]) if found else None


def is_ordinary_section(name: str) -> bool:
    """Whether compilers put unrelated code or data there unasked. Source: the ELF gABI, Special Sections."""
    elf = r"(\.([lst]?(data|bss)|[ls]?rodata|rdata|text|tls)|COMMON)([.$].*)?"
    macho = r"text|text_?co\w+|StaticInit|const|data|bss|common|cstring|ustring|literal\d+|thread_\w+"
    return re.fullmatch(rf"{elf}|__(TEXT|DATA)\w*,__({macho})", name) is not None


def is_chosen_section(name: str) -> bool:
    """Whether a programmer named the section, since no compiler does. Source: LLVM's MCObjectFileInfo.cpp."""
    compilers_own = (
        r"\.(gcc_except_table|ARM\.|note|gnu\.|tm_clone|toc|opd|got|(pre)?init|fini|[cd]tors|jcr|debug).*"
        r"|__(llvm|sancov|patchable).*|(hw)?asan_.*"
        r"|\.([pxie]data|rsrc|CRT\$XCU|00cfg|gxfg|voltbl|retplne|l(prf|cov)|SCOV).*"
        r"|__\w+,__(gcc_except_tab|cfstring|mod_\w+_func|objc_\w+|swift\w*|llvm_\w+|asan_\w+|sancov_\w+)"
    )
    return not (is_ordinary_section(name) or re.fullmatch(compilers_own, name))


# Scripts give their symbols no type, and nor does much assembly, so in an image only the name tells a bound
# from a label. What `objcopy -I binary` calls a start names the bytes themselves. Sources: GNU ld's default
# scripts, those of CMSIS, ST, Atmel and Zephyr, and objcopy's manual.
BOUND_SYMBOL = (
    rb"(?i)(?!_*start$|_binary_.*_start$)"
    rb"(.*((?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
    rb"(start|begin|end|stop|limit|base|top|bottom|load|loadaddr|lma|vma)(_.*)?"
    rb"|_*[se]i?(text|data|rodata|bss|stack|heap|fixed|relocate|zero|noinit|ccmram)_*|.*\$)$"
)
# What tells the two ends of one range apart, as in `_sbss` and `_ebss`. The sources are the same.
BOUND_ENDING = rb"(?i)start|begin|end|stop|base|limit|^_*[se](?=[a-z]+_*$)(?!tart|nd|top)|_"
# Together these name a word of the C library, though either may be a script's. Source: glibc's start.S.
FIRST_DATUM = b"data_start", b"__data_start"
# A version that `target_clones` makes, which is otherwise spelt like Clang's static in a function. Source:
# GCC's manual, "x86 Function Attributes".
TARGET_CLONE = r"\w+\.(default|resolver|ifunc|arch_\w+|avx(2|512\w+)?|s?sse[\d_a]*|bmi2?|fma4?|popcnt|pclmul)"
# The unlikely part of a function. Source: `assemble_start_function` in GCC's varasm.cc.
COLD_PART = rb"(.+)\.cold(\.\d+)?"
# avr-libc's name for the handler of a vector. Source: <avr/sfr_defs.h>.
AVR_VECTOR = rb"__vector_\d{1,3}$"
# Where a program's own code starts. Sources: C17, 5.1.2.2.1, Microsoft's C runtime, and ESP-IDF.
MAIN_FUNCTIONS = frozenset({"main", "wmain", "WinMain", "wWinMain", "app_main"})
# The names that C and C++ keep for the implementation, and the usual ways into its library. This steers only
# where a cut is suggested. Sources: C17, 7.1.3, and the Itanium C++ ABI.
RESERVED_SYMBOL = (
    rb"_[^ZR]|DW\.ref\.|_Z(T[VIS]|GV)?Z?(NK?)?(S[tabsiod]|9__gnu_cxx|10__cxxabiv1)|_Z(n[wa]|d[la])"
    rb"|(v?(f|s|sn|as|d)?i?(printf|scanf)|f?(put|get)(s|c|char)|f(d?open|close|read|write|flush|seeko?|tello?)"
    rb"|(m|c|re|aligned_)alloc|free|memalign|mem(cpy|move|set|cmp|chr)|abort|(at)?exit|raise|signal|s?rand"
    rb"|str(n?(cpy|cat|cmp|len|dup)|r?chr|str|tok|error|ftime|to(d|f|ld|u?ll?))|ato(i|f|ll?)|qsort|perror"
    rb"|setv?buf|setlocale|(mk|gm|local)?time|(a?(sin|cos|tan)h?|atan2|exp|log|log10|pow|sqrt|fmod)[fl]?)$"
)
# These functions use no data but the bounds of a table that is nearly always empty, so that some variable has
# the same address. Source: GCC's libgcc/crtstuff.c.
TM_CLONE_USERS, TM_CLONE_END = (b"register_tm_clones", b"deregister_tm_clones"), b"__TMC_END__"
# Sources: the startup files of ST, CMSIS, the Pico SDK, TI and avr-libc.
VECTOR_SECTIONS = (".isr_vector", ".isr_vectors", ".vectors", ".vector_table", ".intvec", ".intvecs")
# A linker's veneers and stubs. Sources: BFD's elf32-arm.c and elfnn-aarch64.c, lld's Thunks.cpp, and mold.
STUB_SYMBOL = (
    rb"__.*_(veneer|from_thumb|from_arm)$|__(Thumb|ARM|AArch64)\w*Thunk_|e843419@|__CortexA\d+_"
    rb"|[^$]*+.*\$(thunk\d*|plt|pltgot|got)$"
)
STUB_PREFIXES, STUB_SUFFIX = (b"__", b"e843419@"), rb"\$(thunk|plt|got)"  # Each has one of these.


def is_toolchain_path(path: str) -> bool:
    """Whether a file that a map or debug information names comes with the toolchain.

    Source: the folders of Debian's and Nix's packages, and the sources of GCC, newlib, picolibc and Rust.
    """
    pattern = (
        r"^/(usr/(lib|[\w]+-[\w-]+/lib)\w*|lib\w*|nix/store)/|/lib/(gcc|gcc-cross|clang|clang-runtimes|rustlib)/"
        r"|/\w+(-\w+)*-(eabi|elf|gnu|musl)\w*/(usr/)?lib/|/(newlib|libgloss|libgcc|libstdc\+\+-v3|compiler-rt)/"
        r"|^/usr/include/|/include/c\+\+/|^/rustc/|/picolibc"
        # A project may build a crt0.o of its own, but a toolchain keeps its under a folder of libraries.
        r"|/lib\d*/(.*/)?(lib(c|g|m|gcc|gcc_eh|nosys|stdc\+\+|supc\+\+|c\+\+|c\+\+abi)(_nano)?\.a|S?crt\w*\.o)$"
    )
    return re.search(pattern, path) is not None


def is_fall_through_section(name: str) -> bool:
    """Whether startup code runs through it with no call. Source: avr-libc's manual, Memory Sections."""
    return re.fullmatch(r"\.(init|fini)\d", name) is not None


def is_tls_callback_section(name: str) -> bool:
    """The C runtime bounds the table with `XLA` and `XLZ`. Source: MinGW-w64's tlssup.c."""
    return re.match(r"\.CRT\$XL[B-Y]", name) is not None


def is_implicit(name: str) -> bool:
    """Whether a compiler refers to it unasked, so that no line of the source could drop the reference.

    `name` is demangled. Sources: the Itanium C++ ABI, Arm's EHABI, and GCC's manual, Standards.
    """
    cxx = r".*::~.*|operator delete.*|(vtable|typeinfo|VTT) .*|_Unwind_\w+|__g(xx|cc)_personality_\w+"
    helpers = r"__cxa_(end_cleanup|guard_\w+|pure_virtual)|__(cxa|aeabi)_atexit|__aeabi_unwind_cpp_pr\d"
    return re.fullmatch(rf"{cxx}|{helpers}|(__aeabi_)?mem(cpy|move|set|clr)\d?", name) is not None


def is_static_initialiser(symbol: str) -> bool:
    """Whether a C++ compiler wrote it to construct a file's objects.

    Source: GCC's decl2.cc, clang's CGDeclCXX.cpp.
    """
    return symbol.lstrip("_").startswith(("GLOBAL__sub_I_", "GLOBAL__sub_I.", "GLOBAL__I_"))


def is_asan_constructor(symbol: str) -> bool:
    """Whether it registers variables with AddressSanitizer.

    Source: LLVM's AddressSanitizer.cpp, GCC's asan.cc.
    """
    return symbol.startswith(("asan.module_ctor", "_sub_I_00099", "_GLOBAL__sub_I_00099"))


# A library takes its memory through these. Sources: glibc's manual, Replacing malloc; newlib's reent.h; the
# Itanium C++ ABI.
ALLOCATORS = ("malloc", "_malloc_r", "_sbrk", "_Znwm", "_Znwj", "_Znwy")


def is_part_of_allocator(symbol: str) -> bool:
    """Whether a replacement for one of `ALLOCATORS` may define it too."""
    c = r"(m|c|re|p?v|aligned_)alloc|c?free|(posix_)?memalign|realloc(f|array)|mall(info2?|opt|oc_\w+)|sbrk"
    return re.fullmatch(rf"(_{{0,2}}|__libc_)({c})(_r)?|_?_Z(n[wa]|d[la])\w+", symbol) is not None


def is_stub_library(path: str) -> bool:
    """Whether its system calls only fail, so that a project must replace them.

    Source: newlib's libgloss/libnosys.
    """
    return os.path.basename(path) == "libnosys.a"


def is_for_cortex_m_debugger(symbol: str, section: str | None) -> bool:
    """Whether its one reader is OpenOCD's support for an RTOS, and that knows no other processor.

    Source: `riot_symbol_list` and `riot_params_list` in OpenOCD's src/rtos/riot.c, and RIOT's core/sched.c.
    """
    return symbol in ("max_threads", "_tcb_name_offset") and (section or "").endswith("openocd")


# What an image is converted to. Sources: objcopy's output formats, the UF2 and DFU specifications.
RAW_IMAGES = (".bin", ".hex", ".ihex", ".srec", ".s19", ".mot", ".uf2", ".dfu", ".img", ".rom")


def is_build_tool(image: str) -> bool:
    """Whether a build system linked this program for its own use, so that no policy is about it.

    Source: the folders in which CMake and Meson try a compiler, Autoconf's name for its trials, and the Cargo
    book, Build Cache.
    """
    own_folders = r"/(CMakeFiles/([\d.]+/CompilerId\w+|CMakeScratch|CMakeTmp)|meson-private)/"
    path = os.path.abspath(image).replace(os.sep, "/")
    return (
        re.search(rf"{own_folders}|/(build/[^/]+/build[_-]script[_-][^/]+|conftest(\.exe)?)$", path)
        is not None
    )


def as_called(symbol: str) -> str:
    """The function that a source calls, where a C library's headers redirect the call to this symbol.

    Source: `__REDIRECT` and the `_chk` wrappers in glibc's and newlib's headers, `__REDIR` in musl's,
    `__DARWIN_ALIAS` in Apple's, and MinGW-w64's stdio.h. tests/policy/test_libraries.py holds it to them.
    """
    symbol = re.sub(r"(\$[A-Z][A-Z0-9_]+)+$", "", symbol)
    forms = (
        r"__(?:isoc\d+|nldbl|xpg|mingw|ms|posix)_(\w+)",
        r"_IO_(getc|putc|feof|ferror)",
        r"__(\w+?)_(?:chk(?:_warn)?|2)",
        r"__(\w+)ieee128",
        r"__(\w+?)_time64(?:_r)?",
        r"__(getdelim|sysv_signal|gnu_basename|sigsetjmp)",
        r"_(setjmp)",
        r"__([fl]?)x(stat(?:at)?|mknod(?:at)?)(?:64)?",
        r"_{0,3}(" + LARGE_FILE_FUNCTIONS + r")64(_r|v2)?",
    )
    while found := next(filter(None, (re.fullmatch(form, symbol) for form in forms)), None):
        symbol = re.sub(r"^(sysv|gnu)_", "", "".join(filter(None, found.groups())))
    return symbol


def all_called_as(symbol: str) -> tuple[str, ...]:
    """glibc's bits/setjmp2.h puts one checking function in the place of three."""
    return ("longjmp", "_longjmp", "siglongjmp") if symbol == "__longjmp_chk" else (as_called(symbol),)


# What glibc's headers define inline when the compiler optimises, and the function that each then calls.
# Source: `__extern_inline` in its stdlib.h and bits/stdio.h. tests/policy/test_libraries.py holds it to them.
INLINE_FORMS = {
    **dict.fromkeys(("atoi", "atol"), "strtol"),
    **dict.fromkeys(("getc_unlocked", "getchar_unlocked", "fgetc_unlocked"), "__uflow"),
    **dict.fromkeys(("putc_unlocked", "putchar_unlocked", "fputc_unlocked"), "__overflow"),
    "atoll": "strtoll",
    "atof": "strtod",
    "getchar": "getc",
    "putchar": "putc",
    "vprintf": "vfprintf",
    "getline": "__getdelim",
    "tolower": "__ctype_tolower_loc",
    "toupper": "__ctype_toupper_loc",
}

# These have a twin for 64-bit offsets or times. Other names that end in 64 are functions of their own.
LARGE_FILE_FUNCTIONS = (
    r"f?open(?:at)?|freopen|creat|tmpfile|mko?stemps?|f(?:seek|tell)o|f[gs]etpos|lseek|p(?:read|write)v?"
    r"|[fl]?stat(?:at|fs|vfs)?|f?truncate|mmap|fcntl|lockf|readdir|scandir(?:at)?|(?:alpha|version)sort|n?ftw"
    r"|glob(?:free)?|(?:[gs]etr|pr)limit|(?:posix_)?fallocate|posix_fadvise|sendfile|getdirentries"
    r"|(?:c|gm|local|mk|diff)?time|timegm|clock_(?:[gs]ettime|getres)|[gs]ettimeofday|nanosleep|p?select|ppoll"
)


def is_made_by_lto(path: str) -> bool:
    """Whether a map names this object for the code that LTO wrote.

    Source: GCC's lto-wrapper.cc, lld's ELF/LTO.cpp and LLVM's gold-plugin.cpp.
    """
    made = (
        r".*\.ltrans\d+(\.ltrans)?\.o|.*\.lto(\.[^/]+)?\.o\)?|(.*/)?(lto\.tmp|lto-llvm-\w+\.o|llvmcache-\w+)"
    )
    return re.fullmatch(made, path) is not None


# Of several memories, the main one holds the first of these. Source: the ELF gABI, Special Sections.
MAIN_SECTIONS = {"FLASH": ("text",), "RAM": ("bss", "data")}
AVR_REGIONS = frozenset({"text", "data", "eeprom", "fuse", "lock", "signature", "user_signatures", "config"})


def region_meant(name: str, regions: Iterable[str]) -> str | None:
    """The one of `regions` that a user means. Case does not matter.

    An AVR's flash and RAM are `text` and `data` to its linker. Source: GNU ld's scripttempl/avr.sc.
    """
    known = {each.lower(): each for each in regions}
    if {"text", "data"} <= known.keys() and len(known.keys() & AVR_REGIONS) > 2:
        known = {"flash": known["text"], "ram": known["data"]} | known
    return known.get(name.lower())


# Interrupt handlers. Here the name is the subject: a handler takes effect only under its vector's name.


def is_like_a_handler(name: str) -> bool:
    """Source: the vectors in CMSIS device files, avr-libc, libopencm3 and the Pico SDK."""
    return re.search(r"(?i)handl|isr|irq|vect|interrupt|exception", name) is not None


def is_named_as_vector(name: str) -> bool:
    """Stricter than `is_like_a_handler`, which also fits `attachInterrupt`. Source: CMSIS, avr-libc."""
    return re.fullmatch(r"[A-Z][A-Za-z\d]*_Handler|[A-Z\d_]+_IRQHandler|__vector_\d+", name) is not None


def is_named_for(exception: str, name: str) -> bool:
    """Source: CMSIS's `SVC_Handler`, libopencm3's `sv_call_handler` and FreeRTOS's `xPortSysTickHandler`."""
    return exception.removesuffix("all").lower() in name.replace("_", "").lower()


def is_unexpanded_avr_vector(name: str) -> bool:
    """avr-libc turns `ISR(INT0_vect)` into `__vector_1`, but only for a vector that the chip's header has.

    Source: <avr/interrupt.h>, and avr-gcc's `-Wmisspelled-isr`.
    """
    return re.fullmatch(r"[A-Z][A-Za-z\d_]*_(?i:vect?|vector)|SIG_[A-Z\d_]+", name) is not None


def is_like_a_vector_section(name: str) -> bool:
    """Source: `.isr_vector` (ST), `.vectors` (Arm, AVR), `.intvec` (TI) and `.traptable` (Infineon)."""
    return re.search(r"(?i)vect|intvec|trap_?table", name) is not None


class Likeness(IntEnum):
    NONE = 0
    POSSIBLE = 1  # it may also be the handler for another chip's vector
    SURE = 2


HANDLER_ENDING = r"(?i)(?<=.)_?(?:irq_?)?(handler)$"
SHORTEST_MISSPELT = 5  # letters in a word
SHORTEST_CUT_OFF = 7


def likeness(vector: str, name: str) -> Likeness:
    """Whether `name` was meant to be `vector`.

    Vectors' names are close to each other by design (`TIM2`, `TIM3`; `ADC`, `DAC`), and a library for several
    chips defines handlers for vectors that this one lacks. So most small differences are no mistake.
    """
    is_standard = not name.startswith("_") and re.match(RESERVED_SYMBOL, name.encode(errors="replace"))
    if initial(vector) != initial(name) or is_standard:  # `strnlen` is no slip for `strlen`.
        return Likeness.NONE
    if _stem(vector) == _stem(name):
        return Likeness.SURE
    if re.search(HANDLER_ENDING, vector) and re.search(HANDLER_ENDING, name):
        shorter, longer = sorted((re.sub(HANDLER_ENDING, "", each) for each in (vector, name)), key=len)
        if re.fullmatch(re.escape(shorter) + "[a-z]{2,}", longer):  # SVC and SVCall
            return Likeness.SURE
        words, more = shorter.split("_"), longer.split("_")
        if words[0] == more[0] and set(words) < set(more):  # TIM6 and TIM6_DAC
            return Likeness.POSSIBLE
    return _by_one_slip(vector, name)


def initial(name: str) -> str:
    """Names are alike only if they share this, so a search can sort them by it."""
    return name.lstrip("_")[:1].lower()


@cache
def _stem(name: str) -> str:
    """Vendors end a name with `_Handler` or `_IRQHandler`, and some use both."""
    return re.sub(HANDLER_ENDING, r"\1", name).replace("_", "").lower()


def _alike(shorter: str, longer: str) -> int:
    """How many characters they start with in common."""
    return next((at for at, each in enumerate(shorter) if each.lower() != longer[at].lower()), len(shorter))


def _by_one_slip(vector: str, name: str) -> Likeness:
    """One letter added, left out or changed, or two swapped."""
    shorter, longer = sorted((vector, name), key=len)
    start = _alike(shorter, longer)
    tail = _alike(shorter[start:][::-1], longer[start:][::-1])
    old, new = shorter[start : len(shorter) - tail], longer[start : len(longer) - tail]
    if not (old + new).isalpha():
        return Likeness.NONE
    word = next(each for each in re.finditer(r"[^\W\d_]+", longer) if each.end() > start)
    is_inside = len(word[0]) >= SHORTEST_MISSPELT and word.start() < start < word.end() - 1
    if (len(old), len(new)) == (0, 1):
        is_cut_off = len(word[0]) >= SHORTEST_CUT_OFF and start == word.end() - 1 and new.islower()
        return Likeness.SURE if is_inside or is_cut_off else Likeness.POSSIBLE
    # A capital tells one vector from another, as in `UARTRX` and `UARTTX`.
    is_changed = len(old) == len(new) == 1 and (old + new).islower() and not vector.islower()
    is_swapped = len(old) == 2 and old.lower() == new.lower()[::-1]
    return Likeness.SURE if is_inside and (is_changed or is_swapped) else Likeness.NONE


# Sections that a script has no rule for. Their names are all that shows where they were meant to go.

CONTENTS = r"(ro)?data|text|code|func(tion)?s?|bss|buf(fer)?s?|var(iable)?s?|const|section|mem(ory)?|ram"
FAST_MEMORY = (
    r"(?<![a-z])([sidp]|sd|ps|oc|in|fast|code)?ram(?!p)|tcm|(?<![a-z])ccm|fast(?![a-z])"
    r"|fast_?(code|run|text|func)|time_?critical|quick_?access|highcode|not_in_flash"
)


def memory_named(name: str) -> str:
    """The memory that a section's or a region's name speaks of, or nothing if it is only flash.

    So `.ccmram` and `.ccm_data` name the region CCM, and `.boot_log` does not name BOOT. Source: ST's
    scripts.
    """
    found = letters(re.sub(CONTENTS, "", _words(name)))
    return "" if found in ("flash", "rom") else found


def asks_for_ram(section: str, is_function: bool) -> bool:
    """A constant in `.ram_layout` only describes RAM.

    Source: `.RamFunc` (ST), `.time_critical` (Pico SDK), `CodeQuickAccess` (NXP) and `.highcode` (WCH).
    """
    rest, count = re.subn(FAST_MEMORY, "", _words(section))
    return count > 0 and (is_function or letters(re.sub(CONTENTS, "", rest)) in ("", "i", "d"))


def asks_not_to_be_initialised(section: str) -> bool:
    """Source: GCC's `noinit` attribute, and `.uninit` in the Pico SDK and cortex-m-rt."""
    return re.search(r"(no|un)_?init", _words(section)) is not None


def is_the_vector_section(section: str) -> bool:
    """Stricter than `is_like_a_vector_section`, since `.vector_math` is no table."""
    return re.fullmatch(r"\.?(isr_?|int_?|interrupt_?)?vec(tor)?s?(_?table)?", _words(section)) is not None


def misspelt_section(name: str, known: list[str]) -> str | None:
    """The one of `known` that `name` is a slip for.

    A number tells sections apart, as in `.ram1` and `.ram2`.
    """
    from difflib import get_close_matches

    numbers = re.findall(r"\d+", name)
    alike = {letters(each): each for each in reversed(known) if re.findall(r"\d+", each) == numbers}
    return next((alike[each] for each in get_close_matches(letters(name), alike, 1, 0.85)), None)


def _words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()


def letters(name: str) -> str:
    return re.sub(r"[^a-z\d]", "", name.lower())


# How a script says what it leaves for a stack that has no section. Sources: the scripts that STM32CubeMX
# writes, and those of CMSIS and the Pico SDK.
STACK_SIZES, STACK_LIMITS = ("_Min_Stack_Size",), ("__StackLimit",)


# Patterns for what compilers, libraries, kernels and scripts call their own things

# The C and C++ runtimes' own symbols and files. Source: the symbol tables of the libraries named.
RUNTIME_SYMBOL = rb"""(?x) _{0,2}Z (T[VIST]|GV)? Z? N? K? (S[tabsiod]|9__gnu_cxx|10__cxxabiv1)
    | _{0,2}Z(n[wa]|d[la]) | \?\?(2|3|_U|_V)@ | \?.*@std@@
    | _{2,3}(cxa_|gxx_|gcc_|aeabi_|stack_chk_|dso_handle|[a-z]*san_|gcov|llvm_|cpu_|tls_get|wrap_(malloc|_Zn))
    | _?(_Unwind_|_GLOBAL_OFFSET_TABLE_|DW\.ref\.|_ITM_)
    | _?(malloc|calloc|realloc|free|abort|atexit|mem(cpy|set|move|cmp)|__assert\w*|_?sbrk)$"""
RUNTIME_FILE = (
    r"(lib(c|g|m|m-[\d.]+|dl|rt|pthread|nosys|rdimon|gcc|stdc\+\+|supc\+\+|c\+\+(abi)?|unwind|atomic|[altu]b?san|"
    r"clang_rt|cmt|mingw\w*|msvcrt\w*|ucrt\w*)(_\w+)?|S?crt\w*|ld-[\w-]+)(\..*)?"
)
# GCC's crtstuff.c, newlib and libstdc++ add these to programs that have no need of them.
TOOLCHAIN_CONSTRUCTOR = (
    r"frame_dummy|register_fini|__stack_chk_init|_GLOBAL__sub_I[_.]+(00090_|eh_|_*cxa_|ZN9__gnu_cxx|ZN?St)"
)
# The functions that GCC, clang and MSVC make to construct a file's statics, as read and as symbols
INITIALISER_NAME = r"_GLOBAL__sub_I|__static_initialization_and_destruction|__cxx_global_var_init"
INITIALISER_SYMBOL = (
    rb"_?(_GLOBAL__(sub_)?I_|_Z41__static_initialization_and_destruction_0|__cxx_global_var_init|\?\?__E)"
)
# Vtables, type information, thunks, guards and the like go with something else. Source: the C++ ABIs.
ACCESSORY_SYMBOL = rb"_{1,2}Z[TG]|\?\?_[7CR]|\.|_*odr_asan|__gnu_lto|_ZStL8__ioinit|_(init|fini)$"
# A function, variable, vtable or the like in `std` or `__gnu_cxx`, as the Itanium ABI mangles it
IN_STANDARD_LIBRARY = r"_Z(?:T[VISTC]|GV)?Z?(?:N[rVKRO]*)?(?:S[tabsiod]|9__gnu_cxx)"
# What Rust's standard library defines, in rustc's legacy and v0 manglings
RUSTS_OWN = rb"_ZN(3std|4core|5alloc)|_ZN\d+_\$LT\$|_R\w*?_(3std|4core|5alloc|7___rustc)"
# What `#include <iostream>` makes a file refer to. Source: libstdc++'s <iostream>.
IOSTREAM = r"std::ios_base(::Init::Init|_library_init)"
# Where GCC, clang and rustc install or record their own headers
SYSTEM_HEADER = r"^/usr/(?!src/|local/src/)|/include/c\+\+/|/lib(?:64)?/(?:gcc|clang)/|^/rustc/"
# Sanitisers' runtimes and the like define much of libc again, and nobody wants them for that.
INTERPOSING_LIBRARY = r"(hwa|[almt]|ub)san|gtest_main|c_malloc_debug|memusage"
# The sections into which a compiler puts all of a file's functions, or variables, unless it is told
# otherwise. Source: GCC's varasm.cc.
WHOLE_FILE_SECTION = r"\.(text(\.(startup|exit|hot|unlikely))?|[st]?(data|bss)|s?rodata|data\.rel[.a-z]*)"
# A script's pattern that gathers those
GENERAL_PATTERN = r"(\.([lst]?(data|bss)|[ls]?rodata|text|data\.rel\.ro))?\.?\*?|COMMON"
# A section of strings or constants that the linker merges. Source: GCC's varasm.cc.
MERGED_SECTION = rb"\.(str\d+\.\d+|cst\d+)$"
# Toolchains mark these writable for the sake of a dynamic loader, and no program writes to them.
RELOCATED_ONLY = (".fini_array", ".data.rel.ro", ".got", ".ctors", ".dtors")
# Sources: GCC's and LLVM's IPA passes.
CLONE_SUFFIX = r"\.(part|cold|constprop|isra|specialized)\b.*"
# These use their callers' registers, and make their calls. Sources: LLVM's MachineOutliner.cpp, and libgcc's
# config/arm/lib1funcs.S.
CALLING_STUBS = ("OUTLINED_FUNCTION_", "_call_via_", "_interwork_call_via_")
# `.initcall1.init` and `.initcall2.init` are levels of one table, as are `.rti_fn.1` and `.rti_fn.6.end`.
# Sources: Linux's init.h and RT-Thread's rtdef.h.
TABLE_LEVEL = r"(\D+)(\d{1,9}).*"
# Nothing but a name says what a script sets room aside for. These only label rows of the address map, and no
# finding uses them. Sources: the scripts of CMSIS, ST, picolibc and the Pico SDK.
SIZE_WORD = r"(?i)size|len"
HEAP_STARTS = "end", "__end__"  # Source: `_sbrk` in newlib's libgloss.
WHICH_END = r"^_*[se](?=heap|stack)|start|begin|base|bottom|end|stop|top|limit|_"
# These are given a structure that holds the entry. Source: ChibiOS's chthreads.h.
DESCRIBED_TASK_CREATORS = ("chThdCreate", "chThdCreateI", "chThdCreateSuspended", "chThdCreateSuspendedI")
# The functions that start a task, and which argument is its entry. Source: each kernel's reference manual.
TASK_CREATORS: dict[str, int | None] = {
    **dict.fromkeys(("xTaskCreate", "xTaskCreateStatic", "xTaskCreateAffinitySet"), 0),  # FreeRTOS
    **dict.fromkeys(("xTaskCreateStaticAffinitySet", "xTaskCreatePinnedToCore"), 0),
    # What remains where those are inlined. Source: its tasks.c. The last has its entry where the port likes.
    **dict.fromkeys(("prvCreateTask", "prvCreateStaticTask", "prvInitialiseNewTask"), 0),
    "pxPortInitialiseStack": None,
    "osThreadNew": 0,  # CMSIS-RTOS2
    "rt_thread_create": 1,  # RT-Thread
    "rt_thread_init": 2,
    "_tx_thread_create": 2,  # ThreadX
    "z_impl_k_thread_create": 3,  # Zephyr
    "thread_create": 4,  # RIOT
    **dict.fromkeys(("chThdCreateStatic", "chThdCreateFromMemoryPool"), 3),  # ChibiOS
    "chThdCreateFromHeap": 4,
    **dict.fromkeys(DESCRIBED_TASK_CREATORS, 0),
}


def is_runtime_file(path: str) -> bool:
    return re.fullmatch(RUNTIME_FILE, os.path.basename(path)) is not None


# What Makefiles call a link's files, libraries and options. Sources: GNU make's manual, "Variables Used by
# Implicit Rules", and Automake's, "Linking the program".
MAKE_INPUTS = r"(?i:OBJ|SRC|SOURCE)"
MAKE_LIBRARIES = r"(?:LIBS|LDADD|LIBRARIES)$"
MAKE_LINK_OPTIONS = r"(?:LD|LINK|LINKER|^L)_?(?:FLAGS|OPTS)$"


def is_memory_routine(name: str) -> bool:
    """Whether it copies or fills whatever range its caller gives. Source: C's <string.h>, and Arm's RTABI."""
    return name.removeprefix("__aeabi_").startswith(("memcpy", "memset", "memmove", "memclr"))
