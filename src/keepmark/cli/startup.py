"""Run firmware from reset, and list what it copies, clears and calls, and its vector table.

examples:
  keepmark startup fw.elf
  keepmark startup fw.elf --all
  keepmark startup fw.elf --format json
"""

import argparse

import keepmark
from keepmark.cli.options import add_image, note_unused
from keepmark.render.documents import document
from keepmark.render.startup import boot_json, boot_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_image(parser)
    parser.add_argument("--all", action="store_true", help="leave nothing out: list default vectors too")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def run(arguments: argparse.Namespace) -> int:
    image = keepmark.open(arguments.image, map=arguments.map, script=arguments.script)
    note_unused(arguments, image.evidence)
    boot = image.startup()
    if arguments.format == "json":
        print(document(boot_json(boot), image.evidence))
    else:
        print(*boot_lines(boot, arguments.all), sep="\n")
    return 0
