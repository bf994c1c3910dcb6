"""Why a variable or function is not set up when it is needed, and what to change."""

import re

from keepmark.explain.edits import edit_script, script_text, taking_first
from keepmark.explain.startup import address_phrase, calls_to, exception_name, range_phrase, sweep_phrase, who
from keepmark.link.script.model import Output as Statement
from keepmark.machine.sections import Section
from keepmark.machine.trace import Sweep
from keepmark.model.findings import Code, Finding
from keepmark.model.fixes import Action, Change, Diagnosis, Fix, Hint
from keepmark.query.bounds import Bound
from keepmark.query.items import LinkedImage
from keepmark.query.startup import Startup
from keepmark.query.unset import Miss, Verdict

TO_NOINIT = "put the variable in a `(NOLOAD)` section such as `.noinit`, if it is meant to keep that value"
DOUBTS = {
    Verdict.LOADER: "; a boot loader may copy it, since a header holds its address",
    Verdict.OTHER_WAY: "; a branch that the run did not follow may lead to code that sets it",
    Verdict.SHARED: "; an image alone does not show whether code uses it, or only the zeros beneath",
}


def finding_for(image: LinkedImage, startup: Startup, miss: Miss, code: Code) -> Finding:
    """The first use in a section is shown in full, and the others that have one cause together."""
    reason, fix = _diagnosis(image, startup, miss)
    reason += DOUBTS.get(miss.verdict, "")
    symbol, use = miss.symbol, miss.use
    name = symbol.name if symbol else miss.section.name
    message = f"`{name}` lies in {reason}" if symbol else f"the bytes at {miss.address:#010x} lie in {reason}"
    if use and use.exception:
        message += f"; it handles {exception_name(use.exception)}, which {who(startup, use.spot)} turns on"
    elif use and use.spot.callers and use.spot.address == use.address:
        call = use.spot._replace(address=use.spot.callers[-1], callers=use.spot.callers[:-1])
        message += f"; {who(startup, call)} calls it"
    elif use:
        message += f"; {who(startup, use.spot)} uses it{' before that' * bool(miss.later)}"
    first = next((each for each in startup.trace.uses if miss.section.holds(each.address)), None)
    return code.finding(
        name,
        symbol.place if symbol else (image.name, None),
        message,
        fix,
        group=None if use and use == first else f"definitions lie in {reason}",
        section=symbol.section.name if symbol else miss.section.name,
        chain=calls_to(startup, use.spot) if use else (),
    ).error_if(miss.verdict is Verdict.SURE)


def _diagnosis(image: LinkedImage, startup: Startup, miss: Miss) -> Diagnosis:
    section, title = miss.section, startup.placement.title(miss.section.name)
    if miss.use and (fill := miss.use.wrong) and fill.is_fill and not miss.later:
        job = "copy every byte as it is stored" if section.has_contents else "store zeros"
        reason = f"{title}, which gets the wrong bytes when {sweep_phrase(startup, fill)}"
        return Diagnosis(reason, Fix.of(f"make that loop {job}, or set `{section.name}` up after it"))
    copies = (each for each in startup.trace.sweeps if each.source is not None and each.meets(section))
    # A clearing of all RAM is not at fault if no copy came before it.
    if miss.use and miss.use.wrong and any(each.spot.step <= miss.use.wrong.spot.step for each in copies):
        return _wrong_bytes(image, startup, miss, miss.use.wrong)
    if miss.use and miss.later:
        job = "copy" if section.has_contents else "clearing"
        fix = Fix.of(f"make that use come after the {job}")
        fix = fix.or_else("do without the variable there" if section.has_contents else TO_NOINIT)
        return Diagnosis(f"{title}, which is junk until {sweep_phrase(startup, miss.later)}", fix)
    for sweep, width, step in startup.trace.attempts:
        if sweep.holds(miss.address) and width < step:
            told = f"{who(startup, sweep.spot)} stores only {width} of every {step} bytes"
            fix = Fix.of("if that loop is meant to set it up, make it store as many bytes as it steps over")
            return Diagnosis(f"{title}, where {told} {range_phrase(startup, sweep)}", fix)
        if sweep.holds(miss.address) and section.has_contents:
            return _wrong_bytes(image, startup, miss, sweep)
    return _not_copied(image, startup, miss) if section.has_contents else _not_cleared(image, startup, miss)


def _wrong_bytes(image: LinkedImage, startup: Startup, miss: Miss, sweep: Sweep) -> Diagnosis:
    section, title = miss.section, startup.placement.title(miss.section.name)
    if sweep.source is None or not section.has_contents:
        fix = Fix.of(f"keep that range clear of `{section.name}`, and give each section its own bounds")
        return Diagnosis(f"{title}, which gets the wrong bytes when {sweep_phrase(startup, sweep)}", fix)
    if sweep.source == section.stored:
        start = address_phrase(startup, sweep.start)
        reason = (
            f"{title}, which runs at {section.address:#010x}, but {who(startup, sweep.spot)} copies it to "
            f"{sweep.start:#010x}" + f", which is {start}" * start.startswith("`")
        )
        return Diagnosis(reason, start_fix(startup, sweep, section))
    source = section.address + sweep.source - sweep.start
    reason = (
        f"{title}, which is stored at {section.stored:#010x}, but {who(startup, sweep.spot)} copies it from "
        f"{source:#010x}"
    )
    first = startup.section_at(sweep.start)
    if first and first != section and sweep.source - sweep.start == first.stored - first.address:
        reason += f", in one loop with `{first.name}`"
        return Diagnosis(reason, Fix.of(f"copy `{section.name}` by itself, or merge it into `{first.name}`"))
    right = f"LOADADDR({section.name})"
    bounds = [each for each in startup.placement.bounds.used if each.value == source]
    if len(bounds) != 1:  # Of several symbols with one value, the run cannot tell which the code names.
        reason += f", which is {' or '.join(f'`{each.name}`' for each in bounds)}" * bool(bounds)
        return Diagnosis(reason, Fix.of(f"copy from a symbol that the script sets to `{right}`"))
    (bound,) = bounds
    hint = f"copy from a symbol that the script sets to `{right}`, not from `{bound.name}`"
    fix = Fix.of(hint + startup.placement.line(bound.assignment and bound.assignment.place))
    # A symbol that stands by itself, and that one function reads, is there only to be the source.
    if bound.assignment and not bound.assignment.output and len(bound.readers) == 1:
        place = bound.assignment.place
        if old := re.search(
            rf"(?<![\w.$]){re.escape(bound.name)}\s*=[^;]*(?=;)", script_text(image.symtab, *place)
        ):
            new = f"{bound.name} = {right}"
            fix = Fix.of(edit_script(image.symtab, Action.REPLACE, place, old[0], new), is_safe=False)
    return Diagnosis(f"{reason}, which is `{bound.name}`", fix)


def start_fix(startup: Startup, sweep: Sweep, section: Section) -> Fix:
    """For a copy or a clearing that should start where a section does."""
    bound = startup.bound_at(sweep.start)
    if sweep.source is not None and section.holds(sweep.source) and sweep.start == section.stored:
        return Fix.of(
            f"see whether its source and target are swapped: it reads `{section.name}` where that runs"
        )
    if bound and _is_load_address(bound):  # That is right as it is, but another symbol may share its value.
        used = startup.placement.bounds.used
        others = [each for each in used if each.value == sweep.start and not _is_load_address(each)]
        bound = others[0] if len(others) == 1 else None
    if not bound:
        return Fix.of(f"start that loop at `ADDR({section.name})`")
    line = startup.placement.line(bound.assignment and bound.assignment.place)
    return Fix.of(f"set `{bound.name}`{line} inside the braces of `{section.name}`, at its start")


def _is_load_address(bound: Bound) -> bool:
    return bound.assignment is not None and bound.assignment.value.operation == "LOADADDR"


def _not_copied(image: LinkedImage, startup: Startup, miss: Miss) -> Diagnosis:
    placement, section, symbol = startup.placement, miss.section, miss.symbol
    what = (
        f"{placement.title(section.name)}, which is stored at {placement.at(section.stored)} and runs at "
        f"{placement.at(section.address)}"
    )
    zeros = (each for each in startup.trace.sections if not each.has_contents)
    if shared := next((each for each in zeros if each.holds(miss.address)), None):
        what += f", on top of `{shared.name}`"
    copies = (each for each in startup.trace.sweeps if each.source is not None)
    if sweep := next((each for each in copies if each.meets(section)), None):
        reason = (
            f"{what}, but {who(startup, sweep.spot)} copies only the {sweep.size:,} bytes "
            f"{range_phrase(startup, sweep)}"
        )
        is_past = miss.address >= sweep.end
        # The linker adds an orphan to the end of the output section that has its name.
        has_no_rule = symbol and image.has_main_script and not placement.pattern_of(symbol.section.row)
        if symbol and has_no_rule and (fix := placement.rule_to_copy(symbol.section.row)):
            return Diagnosis(reason, fix)
        bound = startup.bound_at(sweep.end if is_past else sweep.start, is_past)
        if not bound and not is_past:
            return Diagnosis(reason, _from_start(startup, section))
        if not bound:
            return Diagnosis(reason, Fix.of(f"copy all {section.size:,} bytes of `{section.name}`"))
        line = placement.line(bound.assignment and bound.assignment.place)
        return Diagnosis(
            reason,
            Fix.of(f"move `{bound.name}`{line} to the {'end' if is_past else 'start'} of `{section.name}`"),
        )
    is_orphan = symbol and image.has_main_script and section.name not in placement.statements
    fix = None
    if symbol and is_orphan:
        wildcards = placement.wildcards_to_copy(symbol.section.row)
        fix = placement.rule_beside(".data", wildcards) or _rule_inside(image, startup, ".data", wildcards)
    fix = fix or placement.move_into_bounds(placement.pattern_of(symbol.section.row) if symbol else None)
    source, target = startup.bound_at(section.stored), startup.bound_at(section.address)
    # The end of the table before it may lie just where it is stored.
    is_other = source and source.assignment and source.assignment.output and not _is_load_address(source)
    is_other = is_other and any(
        each.lists_constructors and each.end == section.stored for each in startup.trace.sections
    )
    if not fix and source and target and source.readers & target.readers and not is_other:
        return Diagnosis(f"{what}, and the run copies none of it", _see_loop(source, target))
    return Diagnosis(f"{what}, and nothing copies it", fix or _copying(image, section))


def _see_loop(one: Bound, other: Bound) -> Fix:
    return Fix.of(
        f"code already refers to `{one.name}` and `{other.name}`, so see whether it is called, and whether "
        "its loop has the right test and the right end"
    )


def _from_start(startup: Startup, section: Section) -> Fix:
    start = address_phrase(startup, section.address)
    return Fix.of(f"make that loop's first store go to {start}, where `{section.name}` starts")


def _copying(image: LinkedImage, section: Section) -> Fix:
    assignments = image.script.assignments
    own = [
        (each.name, image.addresses.value(each.name)) for each in assignments if each.output == section.name
    ]
    source = next(
        (
            each.name
            for each in assignments
            if (each.value.operation, each.value.name) == ("LOADADDR", section.name)
        ),
        None,
    )
    start = next((name for name, value in own if value == section.address), None)
    end = next((name for name, value in reversed(own) if value == section.end), None)
    if source and start and end:
        return Fix.of(f"in the startup code, copy from `{source}` to the range from `{start}` to `{end}`")
    terms = ", ".join(f"`{each}({section.name})`" for each in ("LOADADDR", "ADDR", "SIZEOF"))
    return Fix.of(f"give the startup code {terms} from the script, and copy the section there")


def _not_cleared(image: LinkedImage, startup: Startup, miss: Miss) -> Diagnosis:
    placement, section, symbol = startup.placement, miss.section, miss.symbol
    title, end = placement.title(section.name), placement.end_of(".bss")
    pattern = placement.pattern_of(symbol.section.row) if symbol else None
    is_orphan = symbol is not None and image.has_main_script and pattern is None
    where = "a section that the script has no rule for" if is_orphan else title
    clears = [each for each in startup.trace.sweeps if each.source is None]
    if nearest := min(clears, key=lambda each: abs(each.end - miss.address), default=None):
        reason = f"{where}, outside the range that is cleared, {range_phrase(startup, nearest)}"
    else:
        reason = f"{where}, and nothing clears it"
    if symbol and is_orphan:
        kind = "." + symbol.section.name.split(".")[1] if "." in symbol.section.name else symbol.section.name
        wildcards = kind + f" {kind}.*" * kind.startswith(".")
        if fix := placement.rule_beside(".bss", wildcards) or _rule_inside(image, startup, ".bss", wildcards):
            return Diagnosis(reason, fix)
    if pattern and end and pattern.output == end.output and pattern.position > end.position:
        rule = f"`{pattern.file}({pattern.section})`{placement.line(pattern.place)}"
        return Diagnosis(
            reason, Fix.of(f"move {rule} to just before `{end.name}`{placement.line(end.place)}")
        )
    if moving := placement.move_into_bounds(pattern):
        return Diagnosis(reason, moving)
    region = placement.footprint.region_at(section.address)
    if (
        placement.is_read_only(region)
        and any(
            each.is_code and placement.footprint.region_at(each.address) == region and not each.needs_setup
            for each in startup.trace.sections
        )
        and not startup.is_placed
    ):
        return Diagnosis(f"{title}, in the read-only {region}", Fix.of(f"put `{section.name}` in RAM"))
    if nearest and nearest.meets(section):
        if miss.address < nearest.start and not startup.bound_at(nearest.start):
            return Diagnosis(reason, _from_start(startup, section))
        return Diagnosis(reason, Fix.of(f"clear all {section.size:,} bytes of `{section.name}`"))
    start, stop = startup.bound_at(section.address), startup.bound_at(section.end, is_end=True)
    if start and stop and start.readers & stop.readers and not image.is_lone:
        return Diagnosis(reason, _see_loop(start, stop))
    return Diagnosis(reason, Fix.of(f"clear `{section.name}` in the startup code, before any C code uses it"))


def _rule_inside(image: LinkedImage, startup: Startup, kind: str, wildcards: str) -> Fix | None:
    """For a section that is set up whole, by bounds that stand outside it, such as `ADDR + SIZEOF`."""
    pattern = startup.placement.rule_for(kind)
    section = next((each for each in startup.trace.sections if pattern and each.name == pattern.output), None)
    if not pattern or (section and not any(each.holds(section.end - 1) for each in startup.trace.sweeps)):
        return None
    return Fix.of(taking_first(image.symtab, pattern, f"*({wildcards})"))


def edit_statement(image: LinkedImage, statement: Statement, template: str) -> Change | None:
    """An edit to an output section's head, up to its colon. In `template`, `{}` is what precedes that."""
    head = re.search(
        rf"(?<![\w.]){re.escape(statement.name)}(?![\w.])[^:;{{}}]*:",
        script_text(image.symtab, *statement.place),
    )
    if not head or statement.type:
        return None
    new = template.replace("{}", head[0][:-1].rstrip())
    return edit_script(image.symtab, Action.REPLACE, statement.place, head[0], new)


def not_loading(image: LinkedImage, startup: Startup, section: str) -> Change:
    statement = startup.placement.statements.get(section)
    edit = statement and edit_statement(image, statement, "{} (NOLOAD) :")
    return edit or Hint(f"make `{section}` `(NOLOAD)` in the script")
