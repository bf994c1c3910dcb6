"""What a link needs to know of how a source was to be turned into machine code."""

from keepmark.analysis.codegen import uncarried_options
from keepmark.model.units import Unit
from keepmark.source.targets import target_attributes
from keepmark.watch.compile.job import Job


def with_code_generation(unit: Unit, job: Job) -> Unit:
    unit = unit._replace(uncarried_options=uncarried_options(job.command.arguments))
    if not job.source.can_hold_marks:
        return unit
    command = (*job.command.driver, *job.flags(), "-c", *job.input_words(job.source))
    return unit._replace(targets=target_attributes(job.text), command=command)
