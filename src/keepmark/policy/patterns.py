"""A list of names and globs from the policy, which may be thousands long."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from keepmark.query.lookup import is_glob, sure_words


class Patterns:
    """Plain names are found by hashing, so only the globs are tried one by one."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._all = dict.fromkeys(patterns)
        self._globs = list(filter(is_glob, self._all))

    def fitting(self, *names: str | None) -> list[str]:
        """The patterns that fit one of these names."""
        known = dict.fromkeys(filter(None, names))
        globs = (each for each in self._globs if any(fnmatchcase(name, each) for name in known))
        return [*(each for each in known if each in self._all), *globs]

    @property
    def words(self) -> list[str]:
        """For each pattern, a text that every name which fits it holds.

        A scope is no part of a name in DWARF.
        """
        return [(sure_words(each) or [""])[-1] for each in self._all]
