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
