"""Each file here lists what the commit that it is named after released. All of it must still hold."""

from pathlib import Path

import pytest

import rewriter
from tests.interface.describe import promises


@pytest.mark.parametrize("release", ["62cff7b"])
def test_all_that_was_released_is_still_there(release):
    released = set(Path(__file__).with_name(f"{release}.txt").read_text().splitlines())
    assert len(released) > 200
    assert released - set(promises()) == set()


@pytest.mark.parametrize("name", ["Place", "Proof", "Update", "Skipped", "Options"])
def test_what_users_receive_can_be_imported(name):
    assert getattr(rewriter, name).__name__ == name
