import json

from rewriter.drivers.synthetic.hints import settings_in


def test_a_shell_script_sets_options_except_in_its_comments(tmp_path):
    (tmp_path / "job.sh").write_bytes(
        b"#SBATCH --gres=gpu\r\nRATE=3\r\npython train.py --task vrp --drop-rate=0.5 --skip \\\r\n"
        b"  --shift -1 --name 'deep' --data $DATA --last  # --old\r\n"
    )
    assert dict(settings_in(tmp_path)) == {
        "task": "'vrp'",
        "drop_rate": "0.5",
        "skip": "True",
        "shift": "-1",
        "name": "'deep'",
        "last": "True",
    }


def test_a_value_in_a_section_is_also_known_by_that(tmp_path):
    (tmp_path / "vocabulary.json").write_text(
        json.dumps({f"word{number}": number for number in range(99)} | {"seed": 0})
    )
    (tmp_path / "run.yaml").write_text(
        "\ufeffmodel:\r\n  name: Fire # Ice\n\n  head: {layers: 2, dist: 'normal'}\noptimizer:\n  name: Adam\nseed: 1\n"
    )
    found = set(settings_in(tmp_path))
    assert {("model.name", "'Fire'"), ("optimizer.name", "'Adam'"), ("head.dist", "'normal'"), ("layers", "2")} <= found
    assert [key for key, _ in found if key.endswith("seed")] == ["seed"]
