from rewriter.harness.synthetic.memo import remembered
from rewriter.protocol.request import SHARED_FOLDER


def test_a_result_is_computed_once_and_again_if_its_writer_was_killed(tmp_path, monkeypatch):
    monkeypatch.setenv(SHARED_FOLDER, str(tmp_path))
    asked = []

    def compute(text):
        asked.append(text)
        return [text] * 9

    assert remembered(compute, "a") == remembered(compute, "a") == ["a"] * 9
    assert len(asked) == 1
    [kept] = tmp_path.iterdir()
    kept.write_bytes(kept.read_bytes()[:-3])
    assert remembered(compute, "a") == remembered(compute, "a") == ["a"] * 9
    assert len(asked) == 2
