"""The linker command behind a compiler driver's, and which linker it runs."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from keepmark.analysis.failures import first_error
from keepmark.errors import KeepmarkError
from keepmark.link.arguments import INPUT
from keepmark.link.facts import APPLE_LD, Linker
from keepmark.link.gnu.arguments import split_arguments
from keepmark.watch import response
from keepmark.watch.command import Command, Tool, expand
from keepmark.watch.named_files import paths_in
from keepmark.watch.options import Option, Role, read_options
from keepmark.watch.scratch import LONGEST_COMMAND, Scratch

# A line of -###: a variable that GCC sets, or a command. Quoted words may hold newlines.
SHOWN = re.compile(
    r"^((?:COLLECT|OFFLOAD_TARGET)_\w+|COMPILER_PATH|LIBRARY_PATH)="
    r"((?<=_OPTIONS=)(?:'[^']*'|\\'|[^'\n])*|.*)"
    r'|^ ((?:"(?:[^"\\]|\\.)*"|[^"\n])*)',
    re.MULTILINE,
)
LINK_PROGRAM = re.compile(r"\blld-link\b|-flavor link")
REPRODUCE_VARIABLE = "LLD_REPRODUCE"  # lld then stores its command and inputs in an archive
# What may run after the linker.
AFTER_LINKING = re.compile(r"(.*-)?(dsymutil|objcopy|strip|lipo|codesign)(-[\d.]+)?")
# None of these bears on the link. clang's driver writes or deletes the files of most even under -###, and GCC
# would show the user's wrapper as the linker.
NOT_FOR_ASKING = (
    *("-MJ", "-gen-cdb-", "--serialize-diag", "-serialize-diag"),
    *("-fproc-stat-report", "-time=", "-wrapper"),
)
BANNERS = {"mold": r"^mold ", "lld": r"\bLLD ", "gold": r"^GNU gold ", "bfd": r"^GNU ld "}
APPLE_BANNER = rb"PROJECT:(?:ld64|ld|dyld)-(\d+(?:\.\d+)*)"


class LinkerCommand(NamedTuple):
    program: list[str]
    arguments: list[str]
    variables: Mapping[str, str]  # what the driver sets for it
    written: frozenset[str] = frozenset()  # the files that the user's link wrote, besides its image

    @property
    def name(self) -> str:
        return " ".join(map(os.path.basename, self.program))

    def run(self, arguments: Sequence[str]) -> subprocess.CompletedProcess[bytes]:
        if self.written and (again := self.written.intersection(paths_in(arguments))):
            raise KeepmarkError(
                f"an option that keepmark does not know writes {min(again)}, so the link cannot be repeated"
            )
        with Scratch() as scratch:
            fitted = scratch.fitted(arguments, windows=bool(LINK_PROGRAM.search(self.name)))
            return run_privately([*self.program, *fitted], self.variables)


def run_privately(argv: Sequence[str], variables: Mapping[str, str]) -> subprocess.CompletedProcess[bytes]:
    """With the messages captured, and untranslated."""
    environment = {**os.environ, **variables, "LC_ALL": "C"}
    environment.pop(REPRODUCE_VARIABLE, None)
    return subprocess.run(argv, env=environment, stdin=subprocess.DEVNULL, capture_output=True)


def is_zig(command: Command) -> bool:
    return command.tool is not Tool.LINKER and len(command.driver) > 1 and command.driver[-1] in ("cc", "c++")


def linker_command(command: Command, arguments: Sequence[str]) -> LinkerCommand:
    """What `command`'s tool would run, given these arguments."""
    if command.tool is Tool.LINKER:
        return _with_selectors([*command.driver], list(arguments), {})
    if any(word.startswith(NOT_FOR_ASKING) for word in arguments):
        options = read_options(arguments, command.is_cl)
        arguments = [word for o in options if not o.words[0].startswith(NOT_FOR_ASKING) for word in o.words]
    with Scratch() as scratch:
        done = run_privately([*command.driver, "-###", *_shortened(command, arguments, scratch)], {})
        shown = SHOWN.findall(os.fsdecode(done.stderr))
        # Drivers put a backslash before `$` too, which a response file's rules undo and shlex's do not.
        steps = [response.split(line) for _, _, line in shown if line != "(in-process)"]
        steps = [step for step in steps if step and not AFTER_LINKING.fullmatch(os.path.basename(step[0]))]
        if not steps:
            raise KeepmarkError(f"{command.driver[0]}: -### shows no link: {first_error(done.stderr)}")
        variables = {name: value for name, value, _ in shown if name}
        return _with_selectors(steps[-1][:1], expand(steps[-1][1:]), variables)


def _shortened(command: Command, arguments: Sequence[str], scratch: Scratch) -> list[str]:
    """Given a response file, GCC hides the linker's inputs in one of its own and deletes that.

    So in a long command, each run of words that are only for the linker becomes `-Wl,@FILE`.
    """
    if command.is_cl or "--" in arguments or sum(map(len, arguments)) <= LONGEST_COMMAND:
        return scratch.fitted(arguments, command.is_cl)
    words: list[str] = []
    pairs = ((option.words, _linker_words(option)) for option in read_options(arguments, False))
    for is_passed_on, run in groupby(pairs, lambda pair: bool(pair[1])):
        (first, _), *rest = run  # the driver must still see an input of its own
        words += first
        if is_passed_on and rest:
            text = response.join([word for _, passed in rest for word in passed])
            words += ["-Wl,@" + scratch.write("inputs", os.fsencode(text))]
        else:
            words += [word for given, _ in rest for word in given]
    return words


def _linker_words(option: Option) -> Sequence[str]:
    """What the linker gets in this option's place, if the driver does nothing else with it."""
    first = option.words[0]
    if first.startswith("-Wl,"):
        return first.split(",")[1:]
    return option.words[1:] if first == "-Xlinker" else option.words * (option.role is Role.INPUT)


def would_swallow_ours(command: Command) -> bool:
    """Whether the last option for a GNU-style linker lacks its value, and would take a flag of ours."""
    passed = [word for option in command.options for word in _linker_words(option)]
    *_, last = split_arguments([*(passed if command.options else command.arguments)[-2:], "added"])
    return last.name != INPUT


def zig_linker_command(command: Command, arguments: Sequence[str]) -> LinkerCommand:
    """Zig links in its own process and shows the command only while it does, so `arguments` are run."""
    done = run_privately([*command.driver, *arguments], {"ZIG_VERBOSE_LINK": "1"})
    shown = [
        line for line in os.fsdecode(done.stderr).splitlines() if line.startswith(("ld.lld ", "lld-link "))
    ]
    if not shown:
        raise KeepmarkError("zig did not link with lld, and keepmark does not know zig's own linker")
    tool, *words = _rejoined(shown[-1].split(" "), arguments)
    return LinkerCommand([*command.driver[:-1], tool], words, {})


def _rejoined(words: list[str], given: Sequence[str]) -> list[str]:
    """Zig does not quote: a run of words is one if that is a file, or part of a given argument."""
    spaced = {part for argument in given if " " in argument for part in (argument, *argument.split(","))}
    joined: list[str] = []
    while words:
        runs = (" ".join(words[:count]) for count in range(min(len(words), 16), 1, -1))
        word = next((run for run in runs if run in spaced or os.path.exists(run)), words[0])
        joined.append(word)
        words = words[word.count(" ") + 1 :]
    return joined


def _with_selectors(program: list[str], arguments: list[str], variables: Mapping[str, str]) -> LinkerCommand:
    """Count as part of the program the options by which collect2 and the generic lld choose what to be."""
    if arguments[:1] == ["-flavor"]:
        program, arguments = program + arguments[:2], arguments[2:]
    chosen = [word for word in arguments if word.startswith("-fuse-ld=")]
    return LinkerCommand(program + chosen, [word for word in arguments if word not in chosen], variables)


def identify(command: LinkerCommand) -> Linker:
    banner = os.fsdecode(command.run(["--version"]).stdout).partition("\n")[0]
    for name, pattern in BANNERS.items():
        if found := re.search(pattern, banner):
            # GNU ld puts its vendor's version in brackets, and gold that of binutils.
            rest = re.sub(r"\(.*\)", "", banner) if name == "bfd" else banner[found.end() :]
            numbers = re.findall(r"\d+(?:\.\d+){1,2}", rest.partition(")")[0]) or ["0.0"]
            return Linker(name, tuple(map(int, numbers[-1 if name == "gold" else 0].split("."))))
    if apple := re.search(APPLE_BANNER, b"" if banner else command.run(["-v"]).stderr):
        return Linker(APPLE_LD, tuple(map(int, apple[1].split(b"."))))
    raise KeepmarkError(f"{command.program[0]}: unknown linker{f' ({banner})' if banner else ''}")
