"""Having the user's own run of GCC write the dumps that would otherwise take a second compile.

GCC leaves `-fdump-` options out of what it records in an object (gen_command_line_string in opts.cc), so the
bytes stay the same. Wherever something else would see them, they are not added.
"""

import os
from contextlib import suppress

from keepmark.errors import KeepmarkError
from keepmark.watch.command import Stage
from keepmark.watch.compile.job import Job, dump_options
from keepmark.watch.process import can_write_freely
from keepmark.watch.tools import find_program, plain_name

FIRST_VERSION = 11  # of gen_command_line_string
# These print or store the command line, or ask for dumps of their own.
SEE_OPTIONS = (
    *("-v", "--verb", "-Q", "-time", "-wrapper", "-save-temps", "--save", "-fdump-", "-fplugin"),
    *("-frecord-gcc", "-fverbose-asm", "-fcompare-debug", "-fopenmp", "-fopenacc", "-foffload"),
)


def options_for_dumps(job: Job) -> list[str]:
    """What to add to the user's command, which compiles this source alone."""
    command = job.command
    is_plain = not (command.launcher or "GCC_COMPARE_DEBUG" in os.environ) and command.stage is Stage.OBJECT
    is_plain &= not command.lacks_last_value and job.is_readable
    if not is_plain or any(word.startswith(SEE_OPTIONS) for word in command.arguments):
        return []
    with suppress(KeepmarkError):  # if the source is at fault, the compiler will say so
        if _is_gcc_itself(command.driver[0]) and job.sites and can_write_freely():
            from keepmark.watch.compile.toolchain import identify, takes_dumps

            toolchain = identify(job)
            is_recent = toolchain.is_gcc and toolchain.major_version >= FIRST_VERSION
            if is_recent and not toolchain.compiler.lto and takes_dumps(job):
                kinds = ["ipa-clones", *["ipa-cgraph"] * _may_have_static_locals(job)]
                job.dumps = {kind: job.scratch.path(kind) for kind in kinds}
    return dump_options(job.dumps)


def _may_have_static_locals(job: Job) -> bool:
    """The call graph is long, and only C's static locals with a `section` need it."""
    from keepmark.source.outline import may_be_in_bodies

    sections = [site.start for site in job.sites if site.mark == "section" and not site.placing]
    return job.source.plain_language == "c" and bool(sections) and may_be_in_bodies(job.text, sections)


def _is_gcc_itself(driver: str) -> bool:
    """Not ccache under GCC's name, for which a new path each time would be a miss."""
    return plain_name(os.path.realpath(find_program(driver))) in ("gcc", "g++", "cc", "c++")
