"""The files that the assembler reads for a source, so that a change to any of them makes a record stale."""

import os
import re
from contextlib import suppress
from itertools import pairwise

from keepmark.errors import KeepmarkError
from keepmark.watch.compile.job import Job

DIRECTIVE = re.compile(rb'(?im)(?:^|[;:])[ \t]*\.(include|incbin)[ \t]+"([^"\n]+)"')
# What stands between two string literals that the compiler joins: white space and line markers
BETWEEN_LITERALS = re.compile(rb'(?<!\\)"\s*(?:(?<=\n)#[^\n]*\n\s*)*"')


def assembled_files(job: Job) -> list[str]:
    """Those of `#include`, and those of the assembler's own `.include` and `.incbin`."""
    files, texts = [job.source.path], []
    with suppress(KeepmarkError, OSError):  # Its own text is then all that is known of it.
        if job.source.language == "assembler-with-cpp":
            files += job.text.own_files
            texts.append(job.text.text)
        elif job.source.can_hold_marks:
            files = list(job.text.own_files)
            texts.append(_as_assembly(job.text.text))
        elif job.stdin is None:
            texts.append(_text(job.source.path))
    words = [part for word in job.flags() for part in re.split(r"(?<=^-I)(?=.)|(?<=,-I)(?=[^,])|,", word)]
    folders = ["", *(value for option, value in pairwise(words) if option == "-I")]
    for text in texts:
        for directive, name in DIRECTIVE.findall(text):
            paths = (os.path.join(folder, os.fsdecode(name)) for folder in folders)
            if (path := next(filter(os.path.isfile, paths), None)) and path not in files:
                files.append(path)
                if directive.lower() == b"include":
                    texts.append(_text(path))
    return files


def _as_assembly(text: bytes) -> bytes:
    """C text in which the directives of `asm` statements stand as the assembler gets them."""
    text = BETWEEN_LITERALS.sub(b"", text).replace(b'\\"', b'"').replace(b"\\t", b" ")
    return text.replace(b".incbin", b"\n.incbin").replace(b".include", b"\n.include")


def _text(path: str) -> bytes:
    with open(path, "rb") as stream:
        return stream.read()
