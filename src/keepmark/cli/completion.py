"""Print a script that completes keepmark's commands and options in a shell.

examples:
  eval "$(keepmark completion bash)"
  keepmark completion zsh > ~/.zfunc/_keepmark
"""

import argparse

import shtab

from keepmark.cli.main import COMMANDS, build_parser


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=shtab.SUPPORTED_SHELLS)


def run(arguments: argparse.Namespace) -> int:
    parser = build_parser(list(COMMANDS))
    _complete_paths(parser)
    print(shtab.complete(parser, arguments.shell))
    return 0


def _complete_paths(parser: argparse.ArgumentParser) -> None:
    """Any argument with no list of choices is more often a file than anything else."""
    for action in parser._actions:
        if isinstance(action.choices, dict):
            for command in action.choices.values():
                _complete_paths(command)
        elif action.nargs != 0 and not action.choices:
            vars(action)["complete"] = shtab.FILE
