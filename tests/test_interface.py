"""The options, JSON fields and Python names that were released. Add to interface.txt; remove nothing."""

import inspect
from pathlib import Path

import keepmark
from elf_links import ARM, SPLIT
from keepmark import api
from keepmark.cli.main import COMMANDS, build_parser

RELEASED = set(Path(__file__).with_name("interface.txt").read_text().splitlines())
BOARD = "ENTRY(_start) MEMORY { ROM : org = 0, len = 1K } SECTIONS { .text : { *(.text* .rodata*) } > ROM }"
SOURCE = """
    __attribute__((used, section("table"))) const int entry = 1;
    __attribute__((used)) const int stamp = 2;
    extern const int __start_table[];
    __attribute__((noipa)) int %s(void) { return __start_table[0]; }
    int _start(void) { return %s; }
"""
QUESTIONS = (
    "check new --as-linker lld",
    "why new entry --all",
    "size new",
    "stack new",
    "diff old new --max-growth 0",
    "cache",
)


def options():
    (commands,) = build_parser(list(COMMANDS))._subparsers._group_actions
    for name, command in commands.choices.items():
        for action in command._actions[1:]:
            for flag in action.option_strings:
                yield from (f"{name} {flag} {choice}".strip() for choice in action.choices or [""])


def python_names():
    """The attributes of results are the JSON's fields; test_api.py holds them to that."""
    methods = {name: each for name, each in vars(api.Image).items() if not name.startswith("_")}
    functions = {"keepmark.open": keepmark.open} | {f"Image.{name}": each for name, each in methods.items()}
    for name, function in functions.items():
        parameters = inspect.signature(function).parameters.values() if callable(function) else ()
        yield f"python {name}"
        for index, each in enumerate(parameters):
            position = "keyword" if each.kind == each.KEYWORD_ONLY else index
            yield f"python {name} {position} {each.replace(annotation=each.empty)}"
    yield from (f"python keepmark.api.{name}" for name in api.__all__)


def fields(value, path):
    if isinstance(value, list):
        for item in value:
            yield from fields(item, path)
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}"
            yield from fields(item, f"{path}.{key}")


def interface(project):
    project.write({"old.c": SOURCE % ("before", "before() + stamp + *(volatile int *)&stamp")})
    project.write({"new.c": SOURCE % ("after", "after()"), "board.ld": BOARD})
    for name in ("old", "new"):
        project.run(f"cp {name}.c app.c")
        project.build(f"{ARM} -g -Os {SPLIT} -nostdlib -Wl,--gc-sections -T board.ld app.c -o {name}")
    documents = {question.split()[0]: project.json(question) for question in QUESTIONS}
    return {
        *options(),
        *python_names(),
        *(field for name, document in documents.items() for field in fields(document, name)),
    }


def test_the_interface_is_the_released_one(project):
    assert interface(project) == RELEASED
