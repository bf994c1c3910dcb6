"""Show how deep the stack can get from reset, in each handler and task, or in the functions that are named.

examples:
  keepmark stack fw.elf
  keepmark stack fw.elf main 'uart_*'
  keepmark stack fw.elf --format json
"""

import argparse

import keepmark
from keepmark.cli.options import add_image, add_policy, note_unused
from keepmark.render.documents import document
from keepmark.render.stack import stack_json, stack_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_image(parser)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a function, or a glob")
    parser.add_argument("--paths", action="store_true", help="show each deepest path, as with a NAME")
    add_policy(parser)
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(arguments: argparse.Namespace) -> int:
    image = keepmark.open(arguments.image, map=arguments.map, script=arguments.script)
    note_unused(arguments, image.evidence)
    stacks = image.stack(*arguments.names, policy=arguments.policy)
    if arguments.format == "json":
        print(document(stack_json(stacks), image.evidence))
    else:
        print(*stack_lines(stacks, arguments.paths or bool(arguments.names)), sep="\n")
    return 0
