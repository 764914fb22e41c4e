import pytest

from tests.verifier.generated import FAULTS
from tests.verifier.trial import wrong_repairs

SEEDS = range(len(FAULTS))


@pytest.mark.parametrize("seed", SEEDS)
def test_no_wrong_mutation_of_a_right_repair_is_accepted(tmp_path, pool, seed):
    counts, accepted = wrong_repairs(tmp_path, pool, seed, most=6)
    assert counts["run"] >= 5
    assert accepted == []
