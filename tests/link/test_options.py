"""Our tables of linker options, held against each installed linker's own list."""

import re
import subprocess

import pytest

from elf_links import LINKERS, START, causes, compile_plainly, fate, ld
from keepmark.link.gnu.arguments import GNU_FLAGS, GNU_WITH_VALUE, LONG_NAMES, split_arguments
from support import need

PROGRAMS = {
    **dict.fromkeys(["ld.bfd", "arm-none-eabi-ld", "avr-ld", "x86_64-w64-mingw32-ld"], "bfd"),
    "ld.gold": "gold",
    "ld.lld-22": "lld",
    "ld.mold": "mold",
}
# The probe says nothing of these: they end the run, fail alone, or depend on the word that follows.
NOT_PROBED = {"help", "target-help", "print-sysroot", "end-group", "end-lib", "pop-state", "run", "G", "z"}
NOT_FOR_AVR = {"shared", "Bshareable", "pie", "pic-executable"}
# mold 2.40 takes a value for this flag, by mistake.
NOT_PROBED.add("dynamic-list-data")


def listed_options(program):
    need(program)
    text = subprocess.check_output([program, "--help"], text=True)
    return sorted(set(re.findall(r"(?:^ +|, )(--?[A-Za-z][\w-]*)", text, re.MULTILINE)))


def takes_next_word(program, option, folder):
    """A flag lets `--version` act. None if the option needs `=`, or is for another target."""
    done = subprocess.run([program, option, "--version"], capture_output=True, text=True, cwd=folder)
    if re.search(rf"(unrecognized|unknown( command line)?) (option|argument).*{option}", done.stderr):
        return None
    return not re.search(r"GNU (ld|gold)|LLD|mold \d", done.stdout) or "unrecog" in done.stderr


@pytest.mark.parametrize("program", PROGRAMS)
def test_each_listed_option_is_split_as_the_linker_splits_it(program, tmp_path):
    skipped = NOT_PROBED | (NOT_FOR_AVR if program == "avr-ld" else set())
    options = [option for option in listed_options(program) if option.lstrip("-") not in skipped]
    assert len(options) > 100
    wrong = []
    for option in options:
        first, *rest = split_arguments([option, "x.o"], PROGRAMS[program])
        name = option.lstrip("-")
        if first.name != LONG_NAMES.get(name, name) or takes_next_word(program, option, tmp_path) == bool(
            rest
        ):
            wrong.append(option)
    assert wrong == []


@pytest.mark.parametrize("program", [name for name, linker in PROGRAMS.items() if linker == "bfd"])
def test_each_unique_prefix_of_an_option_that_matters_is_understood(program):
    names = [option.lstrip("-") for option in listed_options(program)]
    wrong = []
    for name in set(names) & {*GNU_FLAGS, *GNU_WITH_VALUE}:
        prefixes = (name[:length] for length in range(2, len(name)))
        for prefix in (each for each in prefixes if sum(other.startswith(each) for other in names) == 1):
            (found,) = split_arguments([f"--{prefix}=x"])
            # A prefix that this linker lists once may still fit an option that it does not list.
            if found.name != LONG_NAMES.get(name, name) and not refuses(program, prefix):
                wrong.append((prefix, found.name))
    assert wrong == []


def refuses(program, prefix):
    done = subprocess.run([program, f"--{prefix}", "--version"], capture_output=True, text=True)
    return "unrecognized option" in done.stderr or "ambiguous" in done.stderr


def test_abbreviated_options(project):
    compile_plainly(project, {"a.c": "void begin(void) {} void wanted(void) {} void dead(void) {}"})
    project.build(f"{ld('bfd')} --gc-section -entr begin --require-def=wanted a.o -o app")
    assert causes(project) == {"begin": "entry", "wanted": "command-line", "dead": "unreferenced"}


@pytest.mark.parametrize(
    ("linker", "option"),
    [("bfd", "--just-symbols=rom"), ("bfd", "-R rom"), ("gold", "-R rom"), ("lld", "-R rom")],
)
def test_just_symbols_brings_no_contents(project, linker, option):
    files = {
        "rom.c": "void call(void) {} void other(void) {}",
        "a.c": "void call(); void _start() { call(); }",
    }
    compile_plainly(project, files)
    project.run("ld -e call rom.o -o rom")
    option = option.replace("-R ", "--just-symbols=") if linker == "lld" else option  # its -R is --rpath
    project.build(f"{ld(linker)} --gc-sections a.o {option} -o app")
    assert causes(project) == {"_start": "entry"}


@pytest.mark.parametrize("linker", ["bfd", "lld"])
@pytest.mark.parametrize("how", ["-b binary blob.o", "-T raw.ld"])
def test_an_object_that_is_embedded_as_bytes_is_no_input(project, linker, how):
    script = "TARGET(binary) INPUT(blob.o blob.c) OUTPUT_FORMAT(elf64-x86-64) ENTRY(_start)"
    compile_plainly(project, {"a.c": START, "blob.c": "void inner(void) {}", "raw.ld": script})
    project.build(f"{ld(linker)} --gc-sections a.o {how} -o app")
    assert causes(project) == {"_start": "entry"}


@pytest.mark.parametrize("linker", LINKERS)
def test_cxx_names_in_a_version_script_are_spelt_as_the_linker_spells_them(project, linker):
    source = """
        template <class T> struct V {};
        void gnu(V<V<int>>) {}
        void llvm(V<V<int>>) {}
        void gnu_null(decltype(nullptr)) {}
        void llvm_null(decltype(nullptr)) {}
    """
    names = (
        '"gnu(V<V<int> >)"; "llvm(V<V<int>>)"; "gnu_null(decltype(nullptr))"; "llvm_null(std::nullptr_t)";'
    )
    compile_plainly(
        project, {"a.cpp": source, "v.map": f'{{ global: extern "C++" {{ {names} }}; local: *; }};'}
    )
    lenient = "--undefined-version" if linker == "lld" else ""
    project.build(f"{ld(linker)} -shared --gc-sections {lenient} --version-script v.map a.o -o app")
    exported = {name for name, cause in causes(project).items() if cause == "exported"}
    assert exported == ({"llvm", "llvm_null"} if linker == "lld" else {"gnu", "gnu_null"})
    if linker == "lld":
        project.build("ld.lld-14 -shared --gc-sections --version-script v.map a.o -o app")
        assert {name for name, cause in causes(project).items() if cause == "exported"} == {
            "gnu",
            "llvm_null",
        }


def test_xtensa_property_tables_keep_nothing(project):
    source = "int v = 123456; int dead(void) { return v + 0x123456; }" + START
    compile_plainly(project, {"a.c": source}, "xtensa-lx106-elf-gcc -ffunction-sections -fdata-sections")
    project.build("xtensa-lx106-elf-ld --gc-sections a.o -o app")
    assert causes(project)["dead"] == "unreferenced"
    assert fate(project, "v") == ("lost", "unreferenced")
