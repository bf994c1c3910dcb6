"""Say why a definition was lost; or which root keeps it, by what chain, and where to cut.

examples:
  keepmark why fw.elf _malloc_r
  keepmark why fw.elf 0x080012a5
  keepmark why app 'dbg::dump_*' --format json
  keepmark why fw.elf _malloc_r --all --format dot | dot -Tsvg > why.svg
"""

import argparse
import sys

import keepmark
from keepmark.cli.options import add_image, add_policy, note_unused, print_basis
from keepmark.render.documents import document
from keepmark.render.terminal import printable
from keepmark.render.why import why_json, why_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_image(parser)
    parser.add_argument(
        "name",
        metavar="NAME",
        help="a source-level name, a symbol, a glob, a 0x address, an object or an archive",
    )
    parser.add_argument("--format", choices=("text", "json", "dot"), default="text")
    parser.add_argument(
        "--all",
        action="store_true",
        help="leave nothing out: list each root, direct referrer and line, however long that takes",
    )
    add_policy(parser)


def run(arguments: argparse.Namespace) -> int:
    image = keepmark.open(arguments.image, map=arguments.map, script=arguments.script)
    note_unused(arguments, image.evidence)
    answer = image.why(arguments.name, all=arguments.all, policy=arguments.policy)
    if arguments.format == "json":
        print(document(why_json(answer), answer.evidence))
    elif answer and arguments.format == "dot":
        from keepmark.render.dot import why_dot

        print(*why_dot(answer), sep="\n")
    elif answer:
        print(*why_lines(answer), sep="\n")
    elif answer.notes:
        print(printable(f"keepmark: {' '.join(answer.notes)}"), file=sys.stderr)
    else:
        hint = f"; did you mean {', '.join(answer.suggestions)}?" if answer.suggestions else ""
        print(
            printable(f"keepmark: nothing named {arguments.name} is defined in this link{hint}"),
            file=sys.stderr,
        )
    print_basis(image.basis, arguments.format if answer else "")
    return 0 if answer else 1
