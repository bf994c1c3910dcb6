"""Compare two links: what appeared and by which edge, what vanished and why, and what changed size or fate.

To keep the old link, copy its record to another name before you build again.

examples:
  keepmark diff old.keepmark fw.elf
  keepmark diff main/app branch/app --format markdown
"""

import argparse

from keepmark.cli.options import add_top, most_rows
from keepmark.explain.diff import diff
from keepmark.query.image import Image
from keepmark.record.locate import open_record
from keepmark.render.diff import diff_json, diff_lines, diff_markdown
from keepmark.render.documents import document


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a linked file, or its record")
    parser.add_argument("new", metavar="NEW")
    parser.add_argument("--format", choices=("text", "json", "markdown"), default="text")
    add_top(parser, for_people=15)


def run(arguments: argparse.Namespace) -> int:
    old, new = Image(open_record(arguments.old)), Image(open_record(arguments.new))
    found = diff(old, new, most_rows(arguments), is_grouped=arguments.format != "json")
    if arguments.format == "json":
        print(document(diff_json(found)))
    else:
        print(*(diff_markdown if arguments.format == "markdown" else diff_lines)(found), sep="\n")
    return 0
