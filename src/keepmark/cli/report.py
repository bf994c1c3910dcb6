"""Write one self-contained HTML file: findings, marks, a treemap of retained size, and every symbol's chain.

example:
  keepmark report fw.elf -o fw.html
"""

import argparse
import os

from keepmark.cli.options import add_policy
from keepmark.errors import KeepmarkError
from keepmark.explain.atlas import index_of, tree_of
from keepmark.explain.check import check_record
from keepmark.explain.fates import Fates
from keepmark.explain.kept import KeptNodes
from keepmark.explain.policy import under_policy
from keepmark.explain.policy_file import find_policy
from keepmark.explain.sizes import Scales
from keepmark.explain.subjects import Catalogue
from keepmark.files import replacing
from keepmark.record.locate import open_record
from keepmark.render.report import report_html

LARGEST_LISTED = 100


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("image", metavar="IMAGE", help="the linked file, or its record")
    parser.add_argument("-o", "--output", metavar="FILE.html", required=True)
    add_policy(parser)


def run(arguments: argparse.Namespace) -> int:
    record = open_record(arguments.image)
    inputs = arguments.image, record.path, record.image_path
    if os.path.realpath(arguments.output) in map(os.path.realpath, inputs):
        raise KeepmarkError(f"{arguments.output}: the report would replace the image or its record")
    check = under_policy(check_record(record), [record], find_policy(arguments.policy))
    kept = KeptNodes(Fates(Catalogue(record)))
    scales = Scales(kept)
    with replacing(arguments.output) as stream:
        tree = tree_of(kept, scales)
        largest = scales.sizes("symbol", LARGEST_LISTED)
        stream.write(report_html(record, check, largest, tree, index_of(kept, scales, tree)).encode())
    return 0
