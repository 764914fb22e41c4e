import pytest

from tests.engine.generated import FAULTS
from tests.engine.trial import repairs, wrong_repairs

SEEDS = range(len(FAULTS))


def test_a_repaired_program_trains_as_it_did_before_the_fault_was_injected(tmp_path):
    assert repairs(tmp_path, SEEDS) == dict.fromkeys(SEEDS, "right")


@pytest.mark.parametrize("seed", SEEDS)
def test_no_wrong_mutation_of_a_right_repair_is_accepted(tmp_path, pool, seed):
    counts, accepted = wrong_repairs(tmp_path, pool, seed, most=6)
    assert counts["run"] >= 5
    assert accepted == []
