"""The note for an answer in which what the program uses differs from what the linker can drop."""

import re

from keepmark.graph.kinds import Edge
from keepmark.link.facts import base_name
from keepmark.names import WHOLE_FILE_SECTION
from keepmark.objects.contents import Format, open_contents
from keepmark.objects.elf.debug_link import named_sections
from keepmark.query.image import Image


def sharing_note(image: Image, node: int) -> str | None:
    """For a kept node whose chain passes a mere neighbour, or that its neighbours would keep anyway."""
    record, calls = image.record, image.chains.calls
    tree = calls.tree_for([node])
    pieces = (each for each in image.chains.path_to(node) if record.nodes.section[each] != each)
    neighbour = next((each for each in pieces if calls.shares_section(each, tree)), None)
    piece = node if neighbour is None else neighbour
    section = record.nodes.section[piece]
    name = record.section_name(section)
    if piece == section or not re.fullmatch(WHOLE_FILE_SECTION, name):
        return None
    is_own = image.nodes.is_own(piece)
    if neighbour is None and not (is_own and _has_used_neighbour(image, node)):
        return None
    step = image.nodes.step(piece)
    note = (
        f"`{step.name}` shares `{name}` of {base_name(step.object)} with other definitions. A linker drops "
        "only whole sections, so it stays as long as any of them does"
    )
    note += ", whatever refers to it." if neighbour is None else "."
    if neighbour is not None and not calls.can_follow:
        note += " Calls within a section are read from the image, which is not beside this record."
    elif neighbour is not None and not calls.is_worth_following:
        note += " `--all` also follows the calls within a section."
    elif neighbour is not None and _is_stripped(image):
        note += " The image has been stripped, so a call within a section may be missed."
    if is_own:
        option = "-ffunction-sections" if name.startswith(".text") else "-fdata-sections"
        link = "" if record.options["gc_sections"] else " and link with `-Wl,--gc-sections`"
        note += f" Compile with `{option}`{link} to let each go by itself."
    return note


def _is_stripped(image: Image) -> bool:
    """Only its symbols told Arm code from Thumb code, and either from the data between."""
    contents = open_contents(image.record.image_path)
    return contents.format is Format.ELF and b".symtab" not in named_sections(contents)


def _has_used_neighbour(image: Image, node: int) -> bool:
    """Whether something outside its section refers to another piece of that."""
    homes, kept = image.record.nodes.section, image.nodes
    neighbours = (each for each in kept.referrers(homes[node], Edge.SAME_SECTION) if each != node)
    users = (user for each in neighbours for user in kept.referrers(each, Edge.REFERENCE))
    return any(homes[user] != homes[node] for user in users)
