"""Show what each symbol, file, archive or root costs: its own bytes, and those that only it keeps.

examples:
  keepmark size fw.elf
  keepmark size fw.elf --by root
  keepmark size app --by archive --format csv --top 0
"""

import argparse
import sys

from keepmark.cli.options import add_top, most_rows
from keepmark.query.image import Image
from keepmark.record.locate import open_record
from keepmark.render.documents import document
from keepmark.render.sizes import size_csv, size_json, size_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="the linked file, or its record")
    parser.add_argument("--by", choices=("symbol", "file", "archive", "root"), default="symbol")
    parser.add_argument("--format", choices=("text", "json", "csv"), default="text")
    add_top(parser, for_people=25)


def run(arguments: argparse.Namespace) -> int:
    sizes = Image(open_record(arguments.image)).sizes.table(arguments.by, most_rows(arguments))
    if arguments.format == "text":
        print(*size_lines(sizes), sep="\n")
    elif arguments.format == "json":
        print(document(size_json(sizes)))
    else:
        print(size_csv(sizes), end="")
        if sizes.omitted_rows and arguments.top is None:
            print(
                f"keepmark: {sizes.omitted_rows:,} more rows are left out; `--top 0` lists all",
                file=sys.stderr,
            )
    return 0
