"""C++20 modules: what a source imports, and keeping a private compile away from the user's built modules."""

import os
import re
from collections.abc import Iterator, Sequence

from keepmark.errors import KeepmarkError
from keepmark.source.text import Piece, Preprocessed
from keepmark.watch.scratch import Scratch

# These are compiled on first use, which most files never reach.
HEADER_IMPORT = rb'(?m)^[ \t]*(?:export[ \t]+)?import[ \t]*"([^"]+)"'
# An interface or a partition, which others can import.
IMPORTABLE = rb"(?m)^[ \t]*(?:export[ \t]+(?=module)|(?=module[^;]*:))module[ \t]+(\w[^;\[]*)"
MAPPER_OPTION = "-fmodule-mapper="
USUAL_FOLDER = b"gcm.cache"


def header_units(source: Preprocessed) -> Iterator[str]:
    """Those that it imports by a name in quotes. The preprocessor does not show their text."""
    return (os.fsdecode(name) for _, piece in source.own_pieces for name in piece.once(_header_imports))


def _header_imports(piece: Piece) -> list[bytes]:
    return re.findall(HEADER_IMPORT, piece.text) if b"import" in piece.text else []


def private_mapper(source: Preprocessed, flags: Sequence[str], scratch: Scratch) -> list[str]:
    """GCC writes a module's compiled interface whenever it compiles one. These options make that private.

    A mapper's file gives the place of each module: see "C++ Module Mapper" in GCC's manual.
    """
    declared = re.search(IMPORTABLE, source.text)
    if not declared:
        return []
    name = re.sub(rb"\s", b"", declared[1])
    given = [flag.removeprefix(MAPPER_OPTION) for flag in flags if flag.startswith(MAPPER_OPTION)]
    mapper = given[-1] if given else os.environ.get("CXX_MODULE_MAPPER")
    if mapper and not os.path.isfile(mapper):
        raise KeepmarkError(f"{source.main_file}: a second compile would overwrite its module's interface")
    if mapper:
        with open(mapper, "rb") as stream:
            lines = stream.read().splitlines()
    else:
        built = os.listdir(USUAL_FOLDER) if os.path.isdir(USUAL_FOLDER) else []
        lines = [b"$root " + USUAL_FOLDER]
        lines += (b"%s %s" % (file.removesuffix(b".gcm").replace(b"-", b":"), file) for file in built)
    lines = [line for line in lines if line.split()[:1] != [name]]
    lines.append(b"%s %s\n" % (name, os.fsencode(scratch.path("module.gcm"))))
    return [MAPPER_OPTION + scratch.write("mapper", b"\n".join(lines))]
