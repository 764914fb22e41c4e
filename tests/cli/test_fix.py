"""The commands that run code, through the installed command. Each call imports torch, so each tests much."""

import codecs
import json
import os
import re
import shutil
import signal
from pathlib import Path

import pexpect

import rewriter


def repaired(content):
    return content.replace(b"h += x", b"h = h + x")


def as_notebook(program):
    classes, _, training = program.partition("model = ")
    sources = [
        "%matplotlib inline\n!touch ../ran\n" + classes.rstrip(),
        "%%bash\nexit 1",
        f"%%time\nmodel = {training}",
    ]
    output = {"output_type": "stream", "name": "stdout", "text": ["é\n"]}
    cells = [
        {
            "cell_type": "code",
            "execution_count": 7,
            "metadata": {},
            "outputs": [output],
            "source": text.splitlines(True),
        }
        for text in sources
    ]
    cells.insert(0, {"cell_type": "markdown", "metadata": {}, "source": ["# Training"]})
    return json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, indent=1).encode()


def forms(program):
    raw = program.encode()
    return {
        "plain.py": raw,
        "crlf.py": raw.replace(b"\n", b"\r\n"),
        "cr.py": raw.replace(b"\n", b"\r"),
        "mixed.py": raw.replace(b")\n", b")\r\n"),
        "bom.py": codecs.BOM_UTF8 + raw,
        "latin.py": b"# coding: latin-1\n" + program.replace("h += x", "é = 'é'; h += x  # é").encode("latin-1"),
        "gbk.py": b"# coding: gbk\n" + program.replace("h += x", "h += x  # 残差").encode("gbk"),
        "tabs.py": raw.replace(b"    ", b"\t"),
        "semicolons.py": raw.replace(b"\n        h += x\n        ", b"; h += x ; "),
        "suite.py": raw.replace(b"h += x", b"if x.dim(): h += x"),
        "unterminated.py": raw.rstrip(),
        "odd_spacing.py": raw + b"\x0c\ntry:\n    pass\nexcept OSError :\n    pass\n",
        "my models/训练 1.py": raw,
        "notebook.ipynb": as_notebook(program),
    }


def contents(names):
    return {name: Path(name).read_bytes() for name in names}


def test_every_form_of_file_gets_the_same_repair_as_a_patch_and_in_place(tree, sh, broken, tmp_path):
    files = forms(broken)
    expected = {name: repaired(content) for name, content in files.items()}
    tree(files)
    Path("plain.py").chmod(0o755)

    done = sh("rewriter", "fix", "--diff", code=1)
    assert contents(files) == files
    assert "largest relative difference" in done.stderr
    assert "notebook.ipynb:cell 2:14: out-of-place" in done.stderr
    copy = shutil.copytree(".", tmp_path / "copy")
    sh("git", "apply", cwd=copy, input=done.stdout.encode("utf-8", "surrogateescape"))
    assert {name: (copy / name).read_bytes() for name in files} == expected

    document = json.loads(sh("rewriter", "fix", "--output-format", "json", "--report", "../out.html").stdout)
    assert contents(files) == expected
    assert Path("plain.py").stat().st_mode & 0o777 == 0o755
    assert not os.path.exists("../ran")
    assert document["patch"] == done.stdout
    outcomes = {item["path"]: (item["status"], item["evidence"], item["relation"]) for item in document["findings"]}
    assert outcomes == dict.fromkeys(files, ("fixed", "program", "same"))
    assert Path("../out.html").read_text().count("<svg") == len(files)


def test_what_cannot_be_repaired_is_named_and_left_alone(tree, sh, broken):
    untouched = {
        "locked.py": broken.encode(),
        "deep.py": (broken + "total = 1" + " + 1" * 400 + "\n").encode(),
        "two.py": (broken + "print 'done'\n").encode(),
        "silenced.py": broken.replace("h += x", "h += x  # rewriter: ignore[out-of-place]").encode(),
        "../outside.py": broken.encode(),
    }
    tree({**untouched, "train.py": broken, "ruff.toml": "preview = true\n[lint]\nselect = ['PLR6104']\n"})
    Path("locked.py").chmod(0o444)
    Path("link.py").symlink_to("../outside.py")
    shown = sh("rewriter", "fix", code=1).stdout
    assert contents(untouched) == untouched
    assert Path("train.py").read_text() == broken.replace("h += x", "h = h + x  # noqa: PLR6104")
    assert "silenced.py:" not in shown
    for name, cause in {"locked.py": "read-only", "two.py": "Python 2", "link.py": "out of the tree"}.items():
        assert re.search(rf"{name}: skipped: .*{cause}", shown)
    assert "limit of 120 levels" in " ".join(shown.split())


FULL_DISK = """
import errno, os
replace = os.replace
def failing(source, target):
    if str(target).endswith("second.py"):
        assert "h = h + x" in open("first.py").read()
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    replace(source, target)
os.replace = failing
"""


def test_a_repair_that_spans_files_is_rolled_back_when_a_write_fails(tree, sh, broken, tmp_path):
    model, _, training = broken.partition("model = Block()")
    driver = f"import torch, first, second\nmodel = torch.nn.Sequential(first.Block(), second.Block()){training}"
    files = {"first.py": model.encode(), "second.py": model.encode(), "train.py": driver.encode()}
    tree({**files, "../site/sitecustomize.py": FULL_DISK})
    path = os.pathsep.join(filter(None, [str(tmp_path / "site"), os.environ.get("PYTHONPATH")]))
    shown = sh("rewriter", "fix", code=1, env={**os.environ, "PYTHONPATH": path}).stdout
    assert shown.count("Not written. second.py: it cannot be written: No space left") == 2
    assert contents(os.listdir()) == files


def test_a_terminated_run_leaves_no_scratch_files(tree, broken, tmp_path):
    tree({"train.py": broken, "../slow": "#!/bin/sh\nexec sleep 60\n", "../scratch/keep": ""})
    Path("../slow").chmod(0o755)
    environment = {**os.environ, "TMPDIR": str(tmp_path / "scratch")}
    session = pexpect.spawn("rewriter fix --python ../slow", env=environment, timeout=120)
    session.expect("Running python train.py")
    assert len(os.listdir("../scratch")) > 1
    session.kill(signal.SIGTERM)
    session.expect(pexpect.EOF)
    assert session.wait() == 128 + signal.SIGTERM
    assert os.listdir("../scratch") == ["keep"]


def test_interactive_review_on_a_terminal(tree, broken):
    files = dict.fromkeys(("a.py", "b.py", "c.py", "d.py", "e.py"), broken)
    tree(files)
    session = pexpect.spawn("rewriter fix --interactive", encoding="utf-8", timeout=120)

    def answer(key):
        session.expect_exact("[q]uit?")
        session.sendline(key)
        return session.before

    first = answer("what?")
    assert "\x1b[32m+         h = h + x" in first
    assert "Compared" in first
    assert "Type a, s, o or q" in answer("a")
    answer("s")
    answer("o")
    assert re.search(r"\+ .*h = .*clone\(\)|no other", answer("a"))
    answer("q")
    session.expect(pexpect.EOF)
    assert session.wait() == 1
    edited = [name for name in files if Path(name).read_text() != broken]
    assert edited == ["a.py", "c.py"]


def test_the_api_does_not_write_over_a_file_that_changed_meanwhile(tree, broken):
    tree({"a.py": broken, "b.py": broken})

    def review(finding):
        tree({"a.py": broken + "# saved in an editor\n"})
        return "accept"

    assert len(rewriter.check().findings) == 2
    result = rewriter.fix(".", review=review, steps=3)
    assert [(finding.path, finding.status) for finding in result.findings] == [("a.py", "fixable"), ("b.py", "fixable")]
    assert "changed while" in result.findings[0].reason
    assert Path("a.py").read_text() == broken + "# saved in an editor\n"
    assert "a.py" not in result.patch


def test_a_configured_command_starts_at_its_pyproject(tree, sh, broken):
    model, _, training = broken.partition("model = ")
    driver = f"import sys, torch\nfrom lib.net import Block\nassert sys.argv[1:] == ['--go']\nmodel = {training}"
    tree(
        {"lib/net.py": model, "drive.py": driver, "pyproject.toml": "[tool.rewriter]\nrun = ['python drive.py --go']\n"}
    )
    (finding,) = json.loads(sh("rewriter", "fix", "--output-format=json", cwd="lib").stdout)["findings"]
    assert (finding["path"], finding["status"], finding["evidence"]) == ("net.py", "fixed", "program")


def test_diagnose_names_the_write_and_changes_nothing(tree, sh, broken):
    tree({"my train.py": broken})
    shown = sh("rewriter", "diagnose", "--", "python", "my train.py", "--steps", "x", code=1).stdout
    assert re.search(r"saved here +my train\.py:11 .*changed here +my train\.py:12 +h \+= x.*needed here", shown, re.S)
    assert Path("my train.py").read_text() == broken


def test_verify_accepts_a_right_repair_and_rejects_a_wrong_one(tree, sh, broken):
    right, wrong = (broken.replace("h += x", repair) for repair in ("h = h + x", "h = h.detach() + x + 0 * h"))
    tree({"before.py": broken, "right.py": right, "wrong.py": wrong})
    assert sh("rewriter", "verify", "before.py", "right.py", "--report", "out.html").stdout.startswith("Accepted")
    assert "<svg" in Path("out.html").read_text()
    verdict = json.loads(sh("rewriter", "verify", "before.py", "wrong.py", "--output-format=json", code=1).stdout)
    assert (verdict["version"], verdict["accepted"]) == (1, False)


def test_verbose_shows_each_run_and_rejected_candidate_and_keeps_the_logs(tree, sh, broken):
    program = broken.replace("        h += x\n", "        self.last = h\n        h += x\n") + "print('the end')\n"
    tree({"train.py": program})
    said = sh("rewriter", "fix", "--diff", "--verbose", code=1).stderr
    assert "(plain; unedited)" in said
    assert "edited train.py" in said
    logs = [Path(name) for name in re.findall(r"Output: (\S+)", said)]
    assert any("the end" in log.read_text() for log in logs)
    shutil.rmtree(logs[0].parent)
