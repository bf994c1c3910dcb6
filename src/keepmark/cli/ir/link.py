"""Upgrade each module, link them in order, run any passes, and write the result to OUT.

examples:
  keepmark ir link a.ll b.bc -o app.ll
  keepmark ir link *.bc --export main --why printf -o app.bc

If the modules conflict, every conflict is reported, nothing is written, and the status is 1.
"""

from __future__ import annotations

import argparse

from keepmark import ir
from keepmark.cli.ir import common, pipeline


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", metavar="FILE", help="text or bitcode")
    pipeline.add_arguments(parser)
    common.add_output(parser)


def run(arguments: argparse.Namespace) -> int:
    steps = pipeline.Pipeline(arguments)
    problems: list[ir.Problem] = []
    module = None
    try:
        module = ir.link(arguments.files, exports=steps.exports, warn=problems.append)
    except ir.LinkError as error:
        problems = error.problems
    if arguments.format == "text":
        for problem in problems:
            common.say(f"{problem.severity}: {problem}")
    steps.document["problems"] = [
        vars(problem) | {"values": [{"value": value, "files": files} for value, files in problem.values]}
        for problem in problems
    ]
    if module is None:
        steps.print_document()
        return 1
    return steps.finish(module)
