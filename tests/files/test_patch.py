import random
import subprocess

from rewriter.files.patch import as_bytes, as_text, unified

NAMES = ["plain.py", "with space.py", "梯度.py", 'quo"te.py', "tab\t.py", "back\\slash.py", "caf\udce9.py"]
LINES = [b"a\n", b"b\r\n", b"\n", b"c\rd\n", b"\xe9\n", b"-- e\n", b"\x0c\n", b"@@ f\n", b"g\n", b"h\n"]


def test_git_applies_random_patches_byte_for_byte(tmp_path):
    rng = random.Random(0)
    expected, patch = {}, ""
    for number in range(400):
        old = rng.choices(LINES, k=rng.randint(0, 40))
        new = [kept for line in old for kept in rng.choices([[line], [], [line, rng.choice(LINES)]], [20, 1, 1])[0]]
        before, after = (b"".join(side) + rng.choice([b"", b"", b"end"]) for side in (old, new))
        name = f"{number}{rng.choice(NAMES)}"
        (tmp_path / name).write_bytes(before)
        expected[name] = after
        patch += as_text(unified(name, before, after))
    subprocess.run(["git", "apply", "--whitespace=nowarn"], input=as_bytes(patch), cwd=tmp_path, check=True)
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == expected


def test_a_patch_has_three_lines_of_context_and_is_empty_without_a_change():
    old = b"".join(b"%d\n" % number for number in range(1, 10))
    assert unified("a.py", old, old) == b""
    assert unified("a.py", old, old.replace(b"5", b"five")) == (
        b"--- a/a.py\n+++ b/a.py\n@@ -2,7 +2,7 @@\n 2\n 3\n 4\n-5\n+five\n 6\n 7\n 8\n"
    )
