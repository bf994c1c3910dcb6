"""How to link a whole archive, in the words of the build system that made it."""

import os
import re
from pathlib import Path

from keepmark.explain.conventions import conventions_of
from keepmark.query.catalogue import Catalogue


def way_to_link_whole(catalogue: Catalogue, archive: str) -> str:
    """A sentence."""
    target = re.sub(r"^lib|(\.pic)?\.(a|lib)$", "", os.path.basename(archive))
    folder = Path(catalogue.record.directory)
    around = (folder, *folder.parents)
    if "bazel-out" in Path(archive).parts:
        return f"Set `alwayslink = True` on the Bazel target `{target}`."
    if (folder / "meson-info").is_dir():
        return f"In meson.build, put the library `{target}` in `link_whole:`, in place of `link_with:`."
    if any((each / "CMakeCache.txt").is_file() for each in around):
        return (
            f"In CMake, link it as `$<LINK_LIBRARY:WHOLE_ARCHIVE,{target}>`, "
            f"or make it an object library: `add_library({target} OBJECT ...)`."
        )
    clause = conventions_of(catalogue).whole_archive(archive)
    return f"{clause[0].upper()}{clause[1:]}."
