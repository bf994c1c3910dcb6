"""All that `why` says about a name. Needs no numpy for a symbol."""

import math
import os
import re
from itertools import islice, pairwise

from keepmark.demangle import without_suffix
from keepmark.explain import subjects
from keepmark.explain.definitions import describe, describe_all, fetch_lines
from keepmark.explain.sharing import sharing_note
from keepmark.explain.toolchain import relatives_note, without_needless_advice, without_spare_copies
from keepmark.explain.wording import site_phrase
from keepmark.graph.kinds import Edge
from keepmark.hosts import as_bytes
from keepmark.link.formats import FORMATS
from keepmark.model.answers import Definition, Site, Why
from keepmark.model.evidence import EvidenceKind
from keepmark.model.fates import Fate
from keepmark.objects.elf import constants as elf
from keepmark.objects.traits import NO_ROW, SymbolKind, Trait
from keepmark.query import lookup
from keepmark.query.calls import LARGE_LINK_EDGES
from keepmark.query.cuts import STEPS_IN_A_LARGE_LINK, STEPS_IN_A_SMALL_LINK, CutSearch
from keepmark.query.image import Image
from keepmark.query.symtab import SymbolRef

ADDRESS = re.compile(r"0[xX][0-9a-fA-F]+")
FIRMWARE = (elf.EM_ARM, elf.EM_AARCH64, elf.EM_RISCV, elf.EM_AVR)
MOST_LOST_WITH_LINES = 10
NO_CUT = "There is none, since a root reaches it by no reference that your own code could drop."
NO_GC = "There is no cut, since this link does not collect unused sections."

# The compiler makes their entries, so no line of the source holds one.
UNWRITTEN_TABLES = (".init_array", ".fini_array", ".ctors", ".dtors")


def why(image: Image, name: str, is_thorough: bool) -> Why:
    record = image.record
    is_large = len(record.referrers.referrer) > LARGE_LINK_EDGES
    steps = math.inf if is_thorough else STEPS_IN_A_LARGE_LINK if is_large else STEPS_IN_A_SMALL_LINK
    search, site = CutSearch(image, steps), None
    image.chains.calls.is_worth_following |= is_thorough
    if ADDRESS.fullmatch(name):
        found, notes = list[Definition](), [_nothing_at(image, int(name, 16))]
        if hit := subjects.definition_at(image, int(name, 16)):
            row, past = hit
            found, remarks = _definitions(image, [image.symtab.sym(row)], search, is_thorough)
            site = image.lines.at(int(name, 16), record.definitions.node[row], past)
            # The offset counts from the part or clone, such as `f.cold`, that holds the address.
            symbol = record.symbol(row)
            is_part = record.definitions.kind[row] == SymbolKind.FUNCTION
            part = found[0].name + symbol.removeprefix(without_suffix(symbol)) * is_part
            notes = [f"{name} is `{part}`+{past:#x}{f', at {site_phrase(site)}' if site else ''}."]
            notes += remarks
    else:
        found, notes = _named(image, name, search, is_thorough)
    kept = [each for each in found if each.chain]
    if len(kept) == 1:
        found = [_with_frame(image, each, is_thorough) if each.chain else each for each in found]
    if not record.options["gc_sections"] and any(each.complete and not each.cut for each in kept):
        notes.append(NO_GC)
    notes += _how_set(image, kept)
    notes += missing_lines(image, kept)
    notes += () if found or notes else _only_a_place(image, name)
    suggestions = [] if found or notes else lookup.near_matches(image.symtab, name)
    return Why(found, record.evidence, suggestions, notes, site)


def _only_a_place(image: Image, name: str) -> list[str]:
    """A record lists a symbol that names no bytes, such as `_end`, only if something refers to it."""
    if image.record.failure or not os.path.isfile(image.record.image_path):
        return []
    from keepmark.objects.contents import open_contents
    from keepmark.objects.symbols import read_symbols

    symbols = read_symbols(open_contents(image.record.image_path))
    values = symbols.address[symbols.names.equal(as_bytes(name)) & (symbols.size == 0)].tolist()
    return [f"`{name}` is {each:#x}. It has no size, and no reference to it is seen." for each in values[:1]]


def _with_frame(image: Image, kept: Definition, is_thorough: bool) -> Definition:
    """Decoding takes several times as long as the rest, so a toolchain's function waits for `--all`."""
    record, address = image.record, kept.address
    if address is None or record.options.get("machine") not in FIRMWARE or record.options.get("is_dynamic"):
        return kept
    if not any(each.holds(address) and each.traits & Trait.CODE for each in record.footprint.outputs):
        return kept
    if not is_thorough and any(record.files[each].label == kept.object for each in record.system_files):
        return kept
    from keepmark.query.stack import frame_at  # with numpy

    frame = frame_at(image, address)
    return kept._replace(frame=frame.worst, is_frame_exact=frame.bounded) if frame else kept


def _how_set(image: Image, kept: list[Definition]) -> list[str]:
    """What startup code does for a definition in a firmware's RAM. Only then is the image run."""
    if len(kept) != 1 or (address := kept[0].address) is None or image.record.options.get("is_dynamic"):
        return []
    output = next((each for each in image.record.footprint.outputs if each.holds(address)), None)
    if not output or not (output.load_offset or output.traits & Trait.ZERO_FILL):
        return []
    from keepmark.explain.startup import how_set  # with numpy

    return list(filter(None, [how_set(image, address, kept[0].size or 0)]))


def _named(image: Image, name: str, search: CutSearch, in_full: bool) -> tuple[list[Definition], list[str]]:
    """With the notes about the name itself."""
    names, notes = [name], []
    plain = re.sub(r"^__(real|wrap)_", "", name)
    if plain in image.record.options.get("wrapped", ()):
        names = [name] if name.startswith("__wrap_") else [plain, f"__wrap_{plain}"]
        notes.append(
            f"`--wrap={plain}` sends references to `{plain}` to `__wrap_{plain}`, "
            f"and those to `__real_{plain}` to `{plain}`."
        )
    meant = [one for each in names for one in lookup.find(image.symtab, each)]
    found, remarks = _definitions(image, without_spare_copies(image, meant), search, in_full)
    notes += remarks + relatives_note(image, meant)
    imported = subjects.imports(image, names[0])
    found += (subjects.describe_import(image, *each, search, in_full) for each in imported)
    if not found:
        inputs = subjects.input_files(image, name).items()
        found = [subjects.describe_input(image, *key, rows, search, in_full) for key, rows in inputs]
        notes += filter(None, (subjects.own_root(image, *key, rows) for key, rows in inputs))
    symbol = image.symtab.symbol_prefix + name
    is_unmet = subjects.knows_every_provider(image) and image.symtab.winner_named(symbol) == NO_ROW
    is_unmet = (
        is_unmet
        and symbol == subjects.spelling(image, symbol)
        and all(each.kind != "import" for each in found)
    )
    if (is_unmet or not found) and (users := image.lines.users_of(symbol)):
        nothing = "Nothing that was linked" if found else "No input"
        null = ", so a weak reference to it is null" * (is_unmet and image.symtab.may_be_read(symbol))
        null += " unless a library supplies it at run time" * bool(
            null and symbol in image.record.footprint.imports
        )
        notes.append(
            f"{nothing} defines `{name}`{null}. It is referred to by {subjects.named(image, users)}."
        )
    return sorted(found, key=lambda each: (not each.chain, each.fate != Fate.KEPT)), notes


def _definitions(
    image: Image, found: list[SymbolRef], search: CutSearch, in_full: bool
) -> tuple[list[Definition], list[str]]:
    """With a note on the first of them that shares its section, if any does."""
    fetch_lines(image, found)
    chained, nodes, others = [], [], []
    for sym in found:
        if image.loss(sym) is None and (definition := describe(image, sym)).chain:
            chained.append(definition._replace(loaded_by=image.loaded_by(sym.file)))
            nodes.append(image.record.definitions.node[sym.row])
        else:
            others.append(sym)
    retentions = search.in_full(nodes) if in_full else search.of(nodes)
    kept = [each._replace(**more._asdict()) for each, more in zip(chained, retentions, strict=True)]
    # A watched compile tells the lines of marks only. Debug information has the others.
    is_lone = image.record.evidence is EvidenceKind.IMAGE
    unplaced = (node for each, node in zip(kept, nodes, strict=True) if not each.line)
    sites = image.lines.of_definitions(node for node in unplaced if is_lone or image.nodes.is_own(node))
    kept = [_defined_at(each, sites.get(node)) for each, node in zip(kept, nodes, strict=True)]
    notes = filter(None, (sharing_note(image, node) for node in nodes))
    absent = without_needless_advice(image, others, describe_all(image, others))
    return kept + _with_lines(image, others, absent), list(islice(notes, 1))


def _with_lines(image: Image, syms: list[SymbolRef], absent: list[Definition]) -> list[Definition]:
    """With the lines that their objects give. Each takes a process, so only the first few get one."""
    record, sites = image.record, {}
    own = (each for each in syms if image.symtab.has_section(each) and not record.is_library(each.file))
    unplaced = (each for each in own if not each.marked and image.lines.was_compiled_for(each.file))
    for sym in islice(unplaced, MOST_LOST_WITH_LINES):
        key = record.symbol(sym.row), record.files[sym.file].label
        sites[key] = image.lines.of_start(record.definitions.node[sym.row])
    return [_defined_at(each, sites.get((each.symbol or "", each.object or ""))) for each in absent]


def _defined_at(definition: Definition, site: Site | None) -> Definition:
    """A line in another file than the definition's is that of unrelated code."""
    if site and os.path.basename(site.file) == os.path.basename(definition.file or site.file):
        return definition._replace(file=site.file, line=site.line)
    return definition


def _nothing_at(image: Image, address: int) -> str:
    if not image.addresses.are_known:
        return "This record holds no addresses; link again with `keepmark run`."
    for output in image.record.footprint.outputs:
        if output.address is not None and 0 <= address - output.address < output.size:
            return (
                f"{address:#x} lies in the section `{output.name}`, and in no symbol whose address is known."
            )
    return f"{address:#x} lies outside the image. If it was loaded elsewhere, subtract its base first."


def missing_lines(image: Image, kept: list[Definition]) -> list[str]:
    """A note on what would add lines, if the user's own references lack them."""
    record, lines = image.record, image.lines
    own = {file.label: row for row, file in enumerate(record.files) if row not in record.system_files}
    references = [
        (own[source.object], step)
        for each in kept
        for source, step in pairwise(each.chain)
        if step.edge == Edge.REFERENCE.label
        and source.object in own
        and not source.name.startswith(UNWRITTEN_TABLES)
    ]
    unknown = {file for file, step in references if not step.sites}
    if not unknown:
        return []
    if not lines.are_recorded:
        return ["This record is too old to tell the line of a reference; link again with `keepmark run`."]
    if not all(map(lines.was_compiled_for, unknown)):
        return ["Compiling with `-g` would add the line of each reference."]
    if any(step.sites for _, step in references):
        return []  # the compiler gave those few no line
    if not lines.has_symboliser:
        return ["With `llvm-symbolizer` or `addr2line` on the PATH, each reference would have its line."]
    return [f"No lines were found. {FORMATS[record.format].lines_need}"]
