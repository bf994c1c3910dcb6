"""Splitting a command line of lld-link into options, their values, and inputs."""

import os
import re
from collections.abc import Iterator, Sequence

from keepmark.link.arguments import INPUT, Argument

OPTION = re.compile(r"[-/]-?([\w?-]+)(?:[:=](.*))?", re.DOTALL)


def split_arguments(words: Sequence[str]) -> Iterator[Argument]:
    """Names are in lower case. An absolute path is no option, although it starts like one."""
    for word in words:
        option = OPTION.fullmatch(word)
        if option and not (word[0] == "/" and os.path.isfile(word)):
            yield Argument(option[1].lower(), option[2] or "", (word,))
        elif word.startswith("-"):
            yield Argument(word, "", (word,))
        else:
            yield Argument(INPUT, word, (word,))
