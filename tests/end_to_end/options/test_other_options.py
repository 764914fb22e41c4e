"""Programs that fail with their default option, and work with the other. There they must print what they did."""

from pathlib import Path

import pytest
import torch

SAMPLES = sorted(Path(__file__).with_name("samples").glob("*.py"))
LEFT_ALONE = {
    "write_to_no_leaf",
    "function_writes_to_no_leaf",
    "forward_for_each_sample",
    "samples_from_a_generator",
    "cache_is_cleared",
    "derived_tensor_is_replaced",
}


@pytest.fixture
def printed(monkeypatch, capsys):
    def run(text, option):
        monkeypatch.setattr("sys.argv", ["train.py", option])
        with torch.random.fork_rng():
            exec(text, {"__name__": "__main__"})
        return capsys.readouterr().out

    return run


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: path.stem)
def test_a_repair_keeps_the_option_that_worked(fix, printed, sample):
    before = sample.read_text()
    after, _ = fix(before)
    assert (after == before) is (sample.stem in LEFT_ALONE)
    assert printed(after, "mlp") == printed(before, "mlp") != ""
    assert sample.stem in LEFT_ALONE or printed(after, "rnn")
