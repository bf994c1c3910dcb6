"""Write one self-contained HTML file: findings, marks, a treemap of retained size, and every symbol's chain.

example:
  keepmark report fw.elf -o fw.html
"""

import argparse
import os

from keepmark.checks.gate import check
from keepmark.cli.options import add_image, add_policy, print_basis
from keepmark.errors import KeepmarkError
from keepmark.explain.basis import basis
from keepmark.files import replacing
from keepmark.model.evidence import EvidenceKind
from keepmark.policy.reader import find_policy
from keepmark.query.groups import View
from keepmark.query.image import Image
from keepmark.query.listing import index_of, tree_of
from keepmark.query.opening import open_image
from keepmark.render.report import report_html

LARGEST_LISTED = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_image(parser)
    parser.add_argument("-o", "--output", metavar="FILE.html", required=True)
    add_policy(parser)


def run(arguments: argparse.Namespace) -> int:
    record = open_image(arguments.image, arguments.map)
    inputs = arguments.image, record.path, record.image_path, arguments.map or arguments.image
    if os.path.realpath(arguments.output) in map(os.path.realpath, inputs):
        raise KeepmarkError(f"{arguments.output}: the report would replace the image or its record")
    image = Image(record)
    found = check([image], find_policy(arguments.policy), image_only=record.evidence is EvidenceKind.IMAGE)
    with replacing(arguments.output) as stream:
        tree, largest = tree_of(image), image.sizes.table(View(), LARGEST_LISTED)
        stream.write(report_html(record, found, largest, tree, index_of(image, tree)).encode())
    print_basis(basis(record), "html")
    return 0
