"""List the marks that were lost, with the stage, the reason and a fix. Exits with 1 on an error.

examples:
  keepmark check fw.elf
  keepmark check -- make -j8
  keepmark check --format json -- gcc -c table.c
"""

import argparse
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from keepmark.errors import KeepmarkError
from keepmark.explain.answers import Check
from keepmark.explain.check import check_record, check_units, merged
from keepmark.record.locate import open_record
from keepmark.record.reader import Record
from keepmark.render.documents import check_json, document
from keepmark.render.text import check_lines


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "subject",
        nargs="+",
        metavar="IMAGE | -- COMMAND",
        help="a linked file or its record, or a build to run first",
    )
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument(
        "--exit-zero", action="store_true", help="exit with 0 in spite of errors among the findings"
    )


def run(arguments: argparse.Namespace) -> int:
    status = 0
    if "--" in sys.argv:
        status, check = _check_command(sys.argv[sys.argv.index("--") + 1 :])
    else:
        check = merged(check_record(open_record(image)) for image in arguments.subject)
    print(document(check_json(check)) if arguments.format == "json" else "\n".join(check_lines(check)))
    if status and not check.has_errors:
        raise KeepmarkError(f"the command failed with status {status}, and no mark explains it")
    return int(bool(status) or (check.has_errors and not arguments.exit_zero))


def _check_command(command: list[str]) -> tuple[int, Check]:
    from keepmark.build import journal
    from keepmark.build.run import run_command

    if not command:
        raise KeepmarkError("no command follows --")
    with journal.keeping() as folder, _output_to_stderr():
        status = run_command(command)
        noted = journal.read(folder)
    records = [Record(path) for path in noted.records if os.path.exists(path)]
    if not (status or records or noted.units):
        raise KeepmarkError(
            "the command compiled and linked nothing; if the build is up to date, name its image"
        )
    linked = {unit for record in records for _, unit, _ in record.compiled}
    unlinked = check_units(unit for unit in noted.units if unit not in linked)
    explained = {(finding.file, finding.name) for finding in noted.findings}
    findings = noted.findings + [each for each in unlinked if (each.file, each.name) not in explained]
    return status, merged([Check([], findings), *map(check_record, records)])


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Standard output is for the report alone."""
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(saved, 1)
        os.close(saved)
