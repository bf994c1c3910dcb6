"""A link that failed because two files define one name."""

from collections.abc import Iterator

from keepmark.explain.wording import load_phrase
from keepmark.graph.kinds import Need
from keepmark.link.facts import base_name
from keepmark.model.findings import Code, Finding, Severity
from keepmark.objects.traits import Binding
from keepmark.policy.model import Policy
from keepmark.query.catalogue import Subject
from keepmark.query.image import Image

CODE = Code(
    "duplicate-symbol",
    Severity.ERROR,
    "The link failed because several files define one name.",
    "The finding names each definition and, for one in an archive, the symbol for which its member was "
    "loaded. A linker loads a member whole, so asking for one of its names brings in all the others.",
    "Keep one definition: remove the others, or make them `static`, `inline` or weak.",
)
CODES = (CODE,)
MOST_NAMED = 4


def find(image: Image, policy: Policy) -> Iterator[Finding]:
    catalogue, record = image.catalogue, image.record
    for symbol in record.failure.duplicates if record.failure else ():
        name, rivals = catalogue.readable(symbol), _definitions(image, symbol)
        if len(rivals) < 2:
            yield CODE.finding(name, (record.image_path, None), f"`{name}` is defined more than once")
            continue
        places = [_whereabouts(image, each) for each in rivals[:MOST_NAMED]]
        places += [f"{len(rivals) - MOST_NAMED:,} more files"] * (len(rivals) > MOST_NAMED)
        where = f"in {', in '.join(places[:-1])} and in {places[-1]}"
        cause, fix = _cause(image, name, rivals)
        own = next((each for each in rivals if each.file not in record.system_files), rivals[0])
        file, line = catalogue.place(own)
        place = file or record.files[own.file].path, line
        finding = CODE.finding(name, place, f"`{name}` is defined {where}{cause}", fix)
        yield finding._replace(group=f"symbols are defined {where}{cause}")


def _definitions(image: Image, symbol: str) -> list[Subject]:
    """The strong ones, in the order of loading."""
    record, number = image.record, image.record.name_number(symbol)
    rows = [
        row
        for row in (() if number is None else record.rows_named(number))
        if record.definitions.binding[row] == Binding.GLOBAL and record.files[record.file_of(row)].is_loaded
    ]
    return sorted(map(image.catalogue.subject, rows), key=lambda each: record.files[each.file].order)


def _whereabouts(image: Image, subject: Subject) -> str:
    label = base_name(image.record.files[subject.file].label)
    source = image.catalogue.place(subject)[0] if subject.file not in image.record.system_files else None
    return f"{source} ({label})" if source and base_name(source) != label else label


def _cause(image: Image, name: str, rivals: list[Subject]) -> tuple[str, str]:
    """A clause to end the message, and the fix."""
    record, catalogue = image.record, image.catalogue
    members = [each for each in rivals if record.files[each.file].member is not None]
    if not members:
        sources = {catalogue.place(each) for each in rivals}
        is_twice = len(sources) == 1 and all(each.unit for each in rivals)
        return ("; one source is linked twice", "Link one of these objects.") if is_twice else ("", "")
    member, kept = members[-1], next(each for each in rivals if each is not members[-1])
    label = base_name(record.files[member.file].label)
    loads = image.loaded_by(member.file)
    cause = f"; the linker loaded {'; then '.join(map(load_phrase, loads))}" * bool(loads)
    if not loads or loads[-1].need != Need.REFERENCE.label:
        return cause, f"Remove one definition, or do not ask for {label}."
    if member.file in record.system_files:
        return cause, f"Define `{loads[-1].symbol}` too, beside your `{name}`, or stop using it."
    place = _whereabouts(image, kept)
    return cause, f"Move `{name}` to a member of its own, or make it weak; or remove the one in {place}."
