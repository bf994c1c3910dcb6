"""The bans' families, and the names that C libraries redirect, held against the libraries themselves."""

import re

import pytest

from keepmark.names import INLINE_FORMS, as_called
from keepmark.policy.bans import BANS
from support import need

COMPILERS = {
    "glibc": "gcc",
    "glibc with every redirect": "gcc -D_FORTIFY_SOURCE=2 -D_FILE_OFFSET_BITS=64",
    "musl": "musl-gcc",
    "newlib": "arm-none-eabi-gcc",
    "picolibc": "arm-none-eabi-gcc --specs=picolibc.specs",
    "avr-libc": "avr-gcc -mmcu=atmega328p",
}
each_library = pytest.mark.parametrize("compiler", COMPILERS.values(), ids=COMPILERS)


def declared(project, compiler, *headers):
    """By name, the prototype of each public function in these headers."""
    project.write({"all.c": "".join(f"#include <{each}>\n" for each in headers)})
    project.run(f"{compiler} -O2 -D_GNU_SOURCE -fsyntax-only -aux-info all.txt all.c")
    listed = (project.path / "all.txt").read_text().splitlines()
    lines = (line.partition("*/ ")[2].partition(";")[0] for line in listed)
    named = ((re.search(r"(\w+) \((?!\*)", line), line) for line in lines)
    return {found[1]: line for found, line in named if found and not found[1].startswith("_")}


def argument(parameter):
    """A small buffer of known size makes a fortified header call its checking twin."""
    if re.match(r" ?(char|void) \*(?!\*)", parameter):
        return "buffer"
    return "(FILE *)any" if "FILE" in parameter else "any" if "*" in parameter else "n"


def symbols_of(project, compiler, functions):
    """By function, the undefined symbols that a call of it leaves, with the headers' macros and redirects."""
    source = (project.path / "all.c").read_text()
    for name, prototype in functions.items():
        parameters = prototype.partition(f"{name} (")[2].removesuffix(")").split(",")
        arguments = [argument(each) for each in parameters if each.strip() not in ("void", "...")]
        takes_struct = re.search(r"\(\*|cookie_io|va_list|struct (bintime|time)", prototype)
        call = f"*(void **)any = {name}" if takes_struct else f"{name}({', '.join(arguments)})"
        source += f"void call_{name}(void *any, long n) {{ char buffer[8]; {call}; }}\n"
    project.write({"calls.c": source}).run(
        f"{compiler} -w -O2 -D_GNU_SOURCE -fno-builtin -ffunction-sections -c calls.c"
    )
    listing = project.run("llvm-objdump-22 -r calls.o").stdout
    undefined = set(project.run("llvm-nm-22 -uj calls.o").stdout.split())
    parts = re.findall(r"\[\.text\.call_(\w+)\]:\n(.*?)(?=\n\n|\Z)", listing, re.DOTALL)
    return {name: set(re.findall(r"\w+", text)) & undefined for name, text in parts}


@each_library
def test_stdio_covers_every_function_that_takes_a_stream(project, compiler):
    functions = declared(project, compiler, "stdio.h", *["wchar.h"] * ("avr" not in compiler))
    streams = {name: line for name, line in functions.items() if re.search(r"FILE|printf|scanf", line)}
    used = symbols_of(project, compiler, streams)
    assert len(used) > 25
    missed = {name: each for name, each in used.items() if each and not any(map(BANS["stdio"].covers, each))}
    assert missed == {}


@each_library
def test_no_ban_covers_strings_or_maths(project, compiler):
    allocating = {"strdup", "strndup"}
    functions = declared(project, compiler, "string.h", "math.h", "ctype.h").keys() - allocating
    covered = {name for name in functions for ban in BANS.values() if ban.covers(name, is_imported=True)}
    assert len(functions) > 80 and covered == set()


@pytest.mark.parametrize(
    "compiler", [COMPILERS["glibc with every redirect"], "arm-none-eabi-gcc -D_FORTIFY_SOURCE=2"]
)
def test_a_redirected_call_is_known_by_the_name_in_the_source(project, compiler):
    functions = declared(
        project, compiler, "stdio.h", "string.h", "stdlib.h", "unistd.h", "fcntl.h", "sys/stat.h"
    )
    plain = {name: each for name, each in functions.items() if "64" not in name}
    used = symbols_of(project, compiler, plain)
    redirected = {name: symbol for name, each in used.items() for symbol in each if name in symbol != name}
    assert len(redirected) > 5
    assert {
        name: each for name, each in redirected.items() if as_called(each) != name and each[-2:] != "_r"
    } == {}


@pytest.mark.parametrize(
    ("compiler", "library"),
    [
        *((each, "libc.a") for each in list(COMPILERS.values())[:1] + list(COMPILERS.values())[3:]),
        ("g++", "libstdc++.a"),
    ],
)
def test_the_heap_covers_the_allocator_in_each_symbol_table(project, compiler, library):
    need(compiler.split()[0])
    path = project.run(f"{compiler} -print-file-name={library}").stdout.strip()
    defined = project.run(f"llvm-nm-22 -gj --defined-only {path}").stdout.split()
    allocating = {each for each in defined if re.fullmatch(r"_?(m|c|re)alloc(_r)?|_Zn[wa]m(?!Pv)\w*", each)}
    assert allocating and all(map(BANS["heap"].covers, allocating))
    assert not BANS["heap"].covers("_ZnwmPv")


@pytest.mark.parametrize(
    ("ban", "code", "is_banned"),
    [
        ("heap", "std::string text(*words); text += text; return text.size();", True),
        ("heap", "static char room[4]; return *new (room) int(count);", False),
        ("stdio", 'std::ofstream file("log"); file << count;', True),
    ],
)
def test_the_cxx_library_in_a_dynamic_link(project, ban, code, is_banned):
    source = f"#include <fstream>\nint main(int count, char **words) {{ {code} }}"
    project.write({"a.cpp": source, "keepmark.toml": f'ban = ["{ban}"]'})
    project.run("g++ a.cpp -o app")
    project.run("keepmark check app --image-only", status=int(is_banned))


def test_the_inline_forms_are_those_of_glibcs_headers(project):
    functions = declared(project, "gcc", "stdio.h", "stdlib.h", "string.h")
    # `symbols_of` makes no call of a function that takes a `va_list`.
    functions = {name: each.replace("__va_list_tag *", "void *") for name, each in functions.items()}
    used = symbols_of(project, "gcc", functions)
    calls = {name: each - {"stdin", "stdout"} for name, each in used.items()}
    inline = {
        name: as_called(min(each))
        for name, each in calls.items()
        if each and as_called(name) not in map(as_called, each)
    }
    assert inline == {name: as_called(form) for name, form in INLINE_FORMS.items() if name in functions}


@pytest.mark.parametrize("options", ["", "-g", "-static", "-flto"])
@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("getline(words, 0, stdin)", {"getline"}),
        ("getdelim(words, 0, 0, stdin)", set()),
        ("atoi(*words)", {"atoi"}),
        ("strtol(*words, 0, 0) /* not atoi */", set()),
    ],
)
def test_a_function_that_glibc_defines_inline_is_forbidden(project, options, code, found):
    source = f"#include <stdio.h>\n#include <stdlib.h>\nint main(int n, char **words) {{ return {code}; }}"
    project.write({"a.c": source, "keepmark.toml": 'forbid = ["getline", "atoi"]'})
    project.build(f"gcc -O2 -w -D_GNU_SOURCE {options} -Wl,--gc-sections a.c -o app")
    assert {each["name"] for each in project.json("check app")["findings"]} == found
