"""What two links can be compared on, where more is known of one than of the other.

An image that was not watched shows no marks, no objects unless it has a map, and no static if it was
stripped. What one side does not show is unknown, so it is left out and never counted as 0.
"""

import copy
from typing import NamedTuple

from keepmark.analysis.memory import LARGEST_PADDING, assigned_in, filled_bytes, with_regions
from keepmark.errors import KeepmarkError
from keepmark.model.sizes import RegionChange
from keepmark.names import is_c_family
from keepmark.objects.traits import Trait
from keepmark.query.groups import BY_PATH, View, view_of
from keepmark.query.image import Image
from keepmark.query.matching import is_stripped_copy
from keepmark.query.opening import is_linked_elf, open_alone
from keepmark.record import codec
from keepmark.record.footprint import Footprint


class Evidence(NamedTuple):
    """What is known of a link. The one that compares as greater is the better known."""

    has_symbols: bool
    has_locals: bool
    has_objects: bool
    was_watched: bool
    has_files: bool  # of statics
    has_debug: bool  # It tells the files of the other symbols.
    has_sources: bool  # Only a view by path needs them.


class Terms(NamedTuple):
    old: Image
    new: Image
    richer: Image | None  # the one of which more is known; None if they are known alike
    view: View
    regions: list[RegionChange]
    growth: dict[str, int]
    left_out: list[str]


def equal_terms(old: Image, new: Image, view: View) -> Terms:
    left_out = []
    if _evidence(old, new, view) != _evidence(new, old, view) and view.by == "root":
        old, new = _alone(old), _alone(new)
        left_out.append("Roots are those that each image shows by itself.")
    if borrowed := _with_regions_of(old, new):
        old, new = borrowed
        left_out.append("The old image is measured in the memory regions of the new link.")
    elif borrowed := _with_regions_of(new, old):
        new, old = borrowed
        left_out.append("The new image is measured in the memory regions of the old link.")
    else:
        old = _with_names_of(old, new)
    view = view_of(new.record, view.by, view.region, view.depth)
    view_of(old.record, view.by, view.region, view.depth)  # It too must have the region.

    before, after = (
        {each.name.lower(): each for each in side.record.footprint.regions} for side in (old, new)
    )
    regions = [
        RegionChange(region.name, *(side[key].used if key in side else None for side in (before, after)))
        for key, region in (before | after).items()
    ]
    known = _evidence(old, new, view), _evidence(new, old, view)
    richer = None if known[0] == known[1] else old if known[0] > known[1] else new
    if richer:
        left_out += _lacking("new" if richer is old else "old", max(known), min(known))
    growth = _growth(old.record.footprint, new.record.footprint, richer is None)
    left_out += [
        f"What {each.name} holds changed by {growth[each.name]:+,} bytes; its figure also follows its gaps."
        for each in regions
        if each.delta is not None and abs(growth[each.name] - each.delta) > LARGEST_PADDING
    ]
    return Terms(old, new, richer, view, regions, growth, left_out)


def _growth(old: Footprint, new: Footprint, is_known_alike: bool) -> dict[str, int]:
    """By region that both have, the most that any measure of it grew.

    Its use does not show bytes that went into the hole below a pinned section. Nor do the sizes of its
    sections, if one of them fills whatever room is left.
    """
    outputs = (*old.outputs, *new.outputs)
    reserved = {
        each.name for each in outputs if each.traits & Trait.ZERO_FILL and each.size and not each.owned
    }
    was, now = filled_bytes(old, reserved), filled_bytes(new, reserved)
    before = {each.name.lower(): each for each in old.regions}
    found = {}
    for region in new.regions:
        if twin := before.get(region.name.lower()):
            # A hole that gets small starts to count, which is no growth.
            deltas = [] if twin.skipped or region.skipped else [region.used - twin.used]
            if was and now:  # A record of format 1 has no addresses.
                pairs = zip(was[twin.name], now[region.name], strict=True)
                # An image alone does not show all that the inputs brought.
                deltas += [after - earlier for earlier, after in pairs][: 3 if is_known_alike else 2]
            found[region.name] = max(deltas, default=region.used - twin.used)
    return found


def _evidence(image: Image, other: Image, view: View) -> Evidence:
    record = image.record
    if (facts := record.part(codec.IMAGE_FACTS)) is None:
        return Evidence(*[True] * len(Evidence._fields))
    own = (row for row in range(len(record.files)) if not record.is_library(row))
    paths = (image.symtab.debug_source(row) or record.files[row].path for row in own)
    has_sources = view.by not in BY_PATH or any("/" in each and is_c_family(each) for each in paths)
    has_locals = facts.has_symbols and facts.has_locals and not is_stripped_copy(record, other.record)
    has_files, has_debug = has_locals and facts.has_files, has_locals and image.lines.was_compiled_for(0)
    return Evidence(facts.has_symbols, has_locals, facts.has_map, False, has_files, has_debug, has_sources)


def _lacking(side: str, rich: Evidence, poor: Evidence) -> list[str]:
    if not poor.has_symbols:
        return [f"The {side} image is stripped, so only the sizes of sections and regions are compared."]
    lack = "map, so" if rich.has_objects != poor.has_objects else "debug information, so"
    lack = "record of its link, so marks are not compared, and" if rich.was_watched else lack
    sentences = [f"The {side} image has no {lack} all bytes that lie in no symbol count as one row."]
    if not poor.has_locals:
        sentences = sentences * (rich[2:4] != poor[2:4])
        sentences.append(
            f"The {side} image has no local symbols, so only the symbols that it has are compared."
        )
    return sentences


def _alone(image: Image) -> Image:
    path = image.record.image_path
    if not (image.record.has_image and is_linked_elf(path)):
        raise KeepmarkError(
            f"{image.record.path}: its roots cannot be compared with those of an unwatched image; "
            "link both with `keepmark run -- COMMAND`"
        )
    return Image(open_alone(path))


def _with_regions_of(image: Image, other: Image) -> tuple[Image, Image] | None:
    """Both in the other's declared regions, if the image has none and starts each at the same place."""
    own, others = image.record.footprint, other.record.footprint
    if own.declared_regions or not others.declared_regions:
        return None
    empty, assigned = (
        [each._replace(used=0, skipped=0) for each in others.regions],
        assigned_in(others, with_pinned=False),
    )
    footprint = with_regions(own, empty, assigned)
    ours, theirs = _starts(footprint), _starts(others)
    both = ours.keys() & theirs.keys()
    if not both or any(ours[row] != theirs[row] for row in both) or _unplaced(footprint) - _unplaced(others):
        return None
    if other.record.linker.name == "lld" and not other.record.failure:
        # Its figures may include room that only the script shows.
        other = _with_footprint(other, with_regions(others, empty, assigned))
    return _with_footprint(image, footprint), other


def _with_names_of(image: Image, other: Image) -> Image:
    """Of several RAMs that were worked out, one has the plain name, and the other build may lack that one."""
    own, others = image.record.footprint, other.record.footprint
    if own.declared_regions or others.declared_regions or not own.regions:
        return image
    regions = []
    for region in own.regions:
        kind = region.name.partition("_")[0]
        twins = (
            each.name
            for each in others.regions
            if each.origin == region.origin and each.name.startswith(kind)
        )
        is_only = not any(each.name.startswith(f"{kind}_") for each in (*own.regions, *others.regions))
        regions.append(
            region if is_only else region._replace(name=next(twins, f"{kind}_{region.origin:08x}"))
        )
    return _with_footprint(image, own._replace(regions=regions))


def _with_footprint(image: Image, footprint: Footprint) -> Image:
    record = copy.copy(image.record)
    record.footprint = footprint
    return Image(record, image.title)


def _starts(footprint: Footprint) -> dict[int, int]:
    """For each region that is used, the lowest address that is."""
    starts: dict[int, int] = {}
    for output in (each for each in footprint.outputs if each.size):
        for row in output.regions:
            origin = footprint.regions[row].origin
            places = (each for each in (output.start, output.start + output.load_offset) if each >= origin)
            starts[row] = min(starts.get(row, 1 << 64), min(places, default=origin))
    return starts


def _unplaced(footprint: Footprint) -> set[str]:
    return {each.name for each in footprint.outputs if each.size and not each.regions}
