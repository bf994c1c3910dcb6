"""Names against a plain dictionary."""

import random

import pytest

from keepmark.objects import strings
from keepmark.objects.strings import NO_NAME, Names, Strings


@pytest.fixture(params=[strings.HASH_FACTOR, 1], ids=["hashed", "colliding"])
def words(request, monkeypatch):
    monkeypatch.setattr(strings, "HASH_FACTOR", request.param)
    strings._weights.cache_clear()
    chance = random.Random(1)
    yield [bytes(chance.choices(b"ab", k=chance.randrange(26))) for _ in range(6000)]
    strings._weights.cache_clear()


def test_each_name_has_one_number(words):
    names, (first, second, third, unseen) = Names(), (words[start::4] for start in range(4))
    numbers = [
        *names.intern_all(Strings.of(first)),
        *names.intern(second),
        *names.intern_all(Strings.of(third)),
    ]
    assert [names.strings[number] for number in numbers] == first + second + third
    known = {name: number for number, name in enumerate(names.strings)}
    assert len(known) == len(names) == len({b"", *first, *second, *third})
    assert known[b""] == 0

    expected = [known.get(name, NO_NAME) for name in unseen]
    assert NO_NAME in expected
    assert list(map(names.find, unseen)) == expected
    assert names.find_all(unseen).tolist() == names.find_all(Strings.of(unseen)).tolist() == expected
