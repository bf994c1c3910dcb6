"""Run passes in order and write the module to OUT. With no passes, convert between text and bitcode.

examples:
  keepmark ir opt a.bc -o a.ll
  keepmark ir opt a.ll --passes upgrade,strip-annotations -o b.ll
  keepmark ir opt a.ll --passes 'mine.py:Mine<level=2>' -o b.ll
  keepmark ir opt a.ll --export main --why helper
"""

import argparse

from keepmark.cli.ir import common, pipeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    common.add_input(parser)
    pipeline.add_arguments(parser)
    common.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    steps = pipeline.Pipeline(arguments)
    return steps.finish(common.load(arguments))
