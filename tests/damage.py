"""Damaged copies of an object must be read, or refused with a message that names the file."""

import os
import random

import pytest

from keepmark.errors import KeepmarkError

ROUNDS = int(os.environ.get("KEEPMARK_DAMAGE_ROUNDS", "250"))


def assert_damage_is_named(intact, read):
    read(intact)
    for length in range(8, len(intact.data) - 8, 97):
        with pytest.raises(KeepmarkError, match=r"a\.o: damaged or truncated"):
            read(intact._replace(data=intact.data[:length]))
    chance, refusals = random.Random(0), []
    for _ in range(ROUNDS):
        data = bytearray(intact.data)
        for _ in range(4):
            data[chance.randrange(len(data))] = chance.choice([0, 1, 0x7F, 0xFF, chance.randrange(256)])
        try:
            read(intact._replace(data=memoryview(bytes(data))))
        except KeepmarkError as error:
            refusals.append(str(error))
    assert refusals and all("a.o: " in message for message in refusals)
