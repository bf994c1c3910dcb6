import pytest

from renaming import disagreement


@pytest.mark.parametrize("seed", range(4))
def test_no_verdict_rests_on_the_name_of_a_symbol_or_an_output_section(project, seed):
    assert disagreement(project, seed) is None
