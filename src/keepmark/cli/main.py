"""The entry point. Each command is a module with `add_arguments` and `run`, imported only when chosen."""

import gc
import os
import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from keepmark.errors import KeepmarkError
from keepmark.version import __version__

if TYPE_CHECKING:
    import argparse

COMMANDS = {
    "run": "build, and write IMAGE.keepmark beside each image",
    "check": "list the marks that were lost, and how to keep them",
    "fix": "mend what `check` finds, and try the result",
    "why": "say why a definition was kept or lost",
    "size": "show what each symbol, file, directory, template or root costs",
    "startup": "list what firmware copies, clears and calls from reset, and its vector table",
    "diff": "compare two links: what appeared, vanished or changed, and why",
    "report": "write a self-contained HTML report of a link, or of what changed",
    "explain": "describe a cause or a finding's code",
    "ir": "list, edit, link and optimise LLVM IR",
    "include": "print the folder that holds keepmark.h",
    "cache": "show or clear the cache of compiled marks",
    "completion": "print a script for completion in a shell",
}

EXIT_FAILED = 2
EXIT_INTERRUPTED = 130
EXIT_BROKEN_PIPE = 141


def build_parser(chosen: list[str]) -> "argparse.ArgumentParser":
    """The parser, with the arguments of the `chosen` commands filled in."""
    import argparse

    class Parser(argparse.ArgumentParser):
        """Takes no abbreviations, which a later option could make ambiguous."""

        def __init__(self, **settings: Any) -> None:
            super().__init__(
                **settings, allow_abbrev=False, formatter_class=argparse.RawDescriptionHelpFormatter
            )

    parser = Parser(
        prog="keepmark", description="Follow used, retain and section from source to linked image."
    )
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
    if words[:1] == ["run"]:
        from keepmark.cli import run

        if (status := run.run_plainly(words[1:])) is not None:
            return status
    if words[:1] in (["why"], ["size"], ["diff"], ["report"]):
        gc.disable()  # They make many objects and little garbage, and then exit.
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
