"""Mend the errors that `check` finds: edit sources and scripts, and print the options to add.

After `--`, the build runs again, and an edit stays only if it removed its error and caused no other.
Exits with 1 if an error is left, or an option is still to be added.

examples:
  keepmark fix fw.elf --diff
  keepmark fix -- make
  keepmark fix --unsafe -- ninja -C build
"""

import argparse
import signal

from keepmark.cli.gating import add_gate_arguments, command_of, run_gate
from keepmark.errors import KeepmarkError
from keepmark.mend.plan import Plan, State
from keepmark.mend.trial import Result, Trial, make_edits
from keepmark.render.documents import document
from keepmark.render.fix import diff_lines, fix_json, fix_lines

UNVEILED = "The build now gets further, and has other errors: run this again."
STILL_FAILS = "The build failed before any edit, and still does: see its messages."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_gate_arguments(parser)
    parser.add_argument("--format", choices=("text", "json"), default="text")
    parser.add_argument("--diff", action="store_true", help="show the edits, and make none")
    parser.add_argument(
        "--unsafe", action="store_true", help="also make the edits that rest on what you probably meant"
    )


def run(arguments: argparse.Namespace) -> int:
    def build() -> Result:
        check, status, _ = run_gate(arguments)
        if status < 0:  # A signal ended the build, which says nothing about an edit.
            raise KeyboardInterrupt
        return Result(check, status)

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that untried edits are taken back
    before = build()
    if before.status and not before.check.has_errors:
        raise KeepmarkError(
            f"the command failed with status {before.status}, and no mark explains it; see its messages"
        )
    plan, remainder = Plan(before.check, arguments.unsafe), ""
    if arguments.diff:
        repairs = plan.repairs
    elif command_of(arguments):
        trial = Trial(plan, before, build)
        repairs = trial.run()
        if all(each.state is State.MENDED for each in repairs):
            remainder = UNVEILED if trial.result.check.has_errors else STILL_FAILS * bool(trial.result.status)
    else:
        repairs = make_edits(plan)
    if arguments.format == "json":
        print(document(fix_json(plan, repairs), before.check.evidence))
    else:
        print(*diff_lines(plan, repairs), *fix_lines(before.check, repairs, remainder), sep="\n")
    is_done = all(each.state in (State.MENDED, State.EDITED) and not each.options for each in repairs)
    return int((bool(remainder) or not is_done) and not arguments.exit_zero)
