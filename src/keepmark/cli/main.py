"""The entry point. Each command is a module with `add_arguments` and `run`, imported only when chosen."""

import atexit
import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from keepmark.errors import KeepmarkError
from keepmark.version import __version__

if TYPE_CHECKING:
    import argparse

# Each command with what it does and the arguments of an example, under its heading in `--help`.
GROUPS = {
    "Find and mend faults": [
        ("run", "build, and write IMAGE.keepmark beside each image", "-- make -j8"),
        ("check", "list what was lost or cannot work, and how to mend it", "fw.elf"),
        ("fix", "mend what `check` finds, and try the result", "-- make -j8"),
        ("explain", "describe a finding's code, or list them all", "not-copied"),
    ],
    "Ask about an image, even one that was built without keepmark": [
        ("why", "say why a definition was kept or lost, and where to cut", "fw.elf _malloc_r"),
        ("size", "show what each symbol, file or library costs", "fw.elf --by file"),
        ("startup", "list what firmware copies, clears and calls from reset", "fw.elf"),
        ("stack", "give the worst-case stack depth of each task and handler", "fw.elf"),
        ("diff", "show what appeared, vanished or changed, and why", "old.elf fw.elf"),
        ("report", "write all of that as one HTML page", "fw.elf -o fw.html"),
    ],
    "Work on LLVM IR": [
        ("ir", "list, edit, link and optimise modules", "link a.ll b.bc -o both.ll"),
    ],
    "Set up": [
        ("include", "print the folder that holds keepmark.h", ""),
        ("cache", "show or clear the cache of compiled marks", "clear"),
        ("completion", "print a script for completion in a shell", "bash"),
    ],
}
COMMANDS = {name: summary for group in GROUPS.values() for name, summary, _ in group}

EXIT_FAILED = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def overview() -> str:
    """The text of `keepmark --help`. argparse cannot put subcommands in groups."""
    lines = [
        "usage: keepmark [--version] COMMAND ...",
        "",
        "Say what a build lost or kept and why, whether it can work, and mend it.",
    ]
    for heading, group in GROUPS.items():
        lines += ["", f"{heading}:"]
        for name, summary, example in group:
            lines += [f"  {name:12}{summary}", f"{'':16}keepmark {name} {example}".rstrip()]
    return "\n".join([*lines, "", "`keepmark COMMAND --help` has its options, and more examples.", ""])


def build_parser(chosen: list[str]) -> "argparse.ArgumentParser":
    """The parser, with the arguments of the `chosen` commands filled in."""
    import argparse

    class StoreOnce(argparse.Action):
        """argparse would keep the last value, and so drop the first of two policies in silence."""

        def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
            if option_string and vars(self).setdefault("given", values) != values:
                parser.error(f"{option_string} takes one value, and is given two; run the command for each")
            setattr(namespace, self.dest, values)

    class Parser(argparse.ArgumentParser):
        """Takes no abbreviations, which a later option could make ambiguous."""

        def __init__(self, **settings: Any) -> None:
            super().__init__(
                **settings, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
            )
            self.register("action", None, StoreOnce)

        def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
            """argparse fills a list of names only up to the next option, unless it is asked for more."""
            found, rest = super().parse_known_args(args, namespace)
            counts = {each.nargs for each in self._get_positional_actions()}
            if rest and namespace is None and counts & {"?", "*", "+"} and not counts & {"...", "A..."}:
                return self.parse_known_intermixed_args(args, argparse.Namespace())
            return found, rest

        def format_help(self) -> str:
            return overview() if self.prog == "keepmark" else super().format_help()

    parser = Parser(prog="keepmark")
    parser.add_argument("--version", action="version", version=f"keepmark {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    # The others are needed only to be listed, and each takes half a millisecond to add.
    for name in [each for each in COMMANDS if each in chosen] or COMMANDS:
        command = commands.add_parser(name, help=COMMANDS[name])
        if name in chosen:
            module = import_module(f"keepmark.cli.{name}")
            command.description = module.__doc__
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    return parser


def _dispatch(words: list[str]) -> int:
    if not words:
        print(overview(), end="", file=sys.stderr)
        return EXIT_FAILED
    if words[:1] == ["run"]:
        from keepmark.cli import run

        if (status := run.run_plainly(words[1:])) is not None:
            return status
    if words[:1] in (["why"], ["size"], ["diff"], ["report"], ["stack"]):
        gc.disable()  # They make many objects and little garbage, and then exit.
        atexit.register(gc.freeze)  # or Python would free those one by one
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # numpy's idle threads would spin
    arguments = build_parser(words[:1]).parse_args(words)
    return int(arguments.run(arguments))


def main() -> int:
    if sys.getfilesystemencoding() != "utf-8":  # compilers write symbols in UTF-8, whatever the locale
        os.execv(sys.executable, [sys.executable, "-X", "utf8", *sys.orig_argv[1:]])
    if sys.platform == "win32":  # A pipe or a file would get the ANSI code page, which lacks most of Unicode.
        for stream in filter(None, (sys.stdout, sys.stderr)):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        status = _dispatch(sys.argv[1:])
        print(end="", flush=True)  # with its descriptor closed, `sys.stdout` is None
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains at exit
        return EXIT_BROKEN_PIPE
    except (KeepmarkError, OSError) as error:
        print(f"keepmark: error: {_describe(error)}", file=sys.stderr)
        return EXIT_FAILED
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except Exception as error:  # status 1 would pass for "findings"
        if os.environ.get("KEEPMARK_TRACEBACK"):
            raise
        print(f"keepmark: internal error: {error!r}; KEEPMARK_TRACEBACK=1 shows where", file=sys.stderr)
        return EXIT_FAILED
    return status


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)
