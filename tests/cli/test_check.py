"""The commands that run nothing, through the installed command."""

import json
import os
import re
import sys
from pathlib import Path

import pexpect
import pytest

import codemods


@pytest.fixture
def found(sh):
    def check(*arguments, code=1):
        done = sh("rewriter", "check", "--output-format", "json", *arguments, code=code)
        return [finding["path"] for finding in json.loads(done.stdout)["findings"]]

    return check


def test_a_suspect_in_every_format(tree, sh, broken):
    tree({"train.py": broken})
    text, concise, as_json, github, sarif = (
        sh("rewriter", "check", "--output-format", name, code=1).stdout
        for name in ("text", "concise", "json", "github", "sarif")
    )
    assert re.search(r"changed here +train\.py:12 +h \+= x", text)
    assert "rewriter fix" in text
    assert concise.startswith("train.py:12:9: out-of-place [suspect] ")
    assert github.startswith(
        "::warning title=rewriter (out-of-place),file=train.py,line=12,col=9,endLine=12,endColumn=15::"
    )
    assert json.loads(sarif)["runs"][0]["results"][0]["ruleId"] == "out-of-place"
    rules = json.loads(sarif)["runs"][0]["tool"]["driver"]["rules"]
    assert all(rule["shortDescription"]["text"] in rule["fullDescription"]["text"] for rule in rules)
    document = json.loads(as_json)
    (finding,) = document["findings"]
    assert (document["version"], document["skipped"]) == (1, [])
    assert [finding[key] for key in ("status", "line", "evidence", "relation", "patch")] == [
        "suspect",
        12,
        None,
        None,
        None,
    ]
    assert {("saved", 11), ("changed", 12)} <= {(place["role"], place["line"]) for place in finding["related"]}


@pytest.mark.parametrize("arguments", [["--help"], ["check", "train.py"]])
def test_neither_torch_nor_libcst_is_imported(tree, sh, broken, arguments):
    tree({"train.py": broken})
    done = sh(sys.executable, "-X", "importtime", "-m", "rewriter", *arguments, code=len(arguments) - 1)
    imported = set(re.findall(r"\| +(\w+)", done.stderr))
    assert ("typer" in imported) == (arguments == ["--help"])
    assert not imported & {"torch", "libcst", "numpy", "jinja2", "rapidfuzz", "distributed", "pydantic"}


def test_check_runs_none_of_the_projects_code(tree, sh):
    tree(dict.fromkeys(("random.py", "typer.py", "json.py"), "import torch\nopen('ran', 'w')\n"))
    sh(sys.executable, "-m", "rewriter", "check")
    assert not os.path.exists("ran")


@pytest.mark.parametrize(("setting", "coloured"), [({}, True), ({"NO_COLOR": "1"}, False), ({"TERM": "dumb"}, False)])
def test_colour_on_a_terminal(tree, broken, setting, coloured):
    tree({"train.py": broken})
    shown = pexpect.run("rewriter check", env={**os.environ, **setting})
    assert b"out-of-place" in shown
    assert (b"\x1b[" in shown) == coloured


def test_selecting_excluding_and_suppressing(tree, found, broken):
    tree(
        {
            **dict.fromkeys(("train.py", "old/train.py", "build/train.py", "env/train.py"), broken),
            "env/pyvenv.cfg": "",
            ".gitignore": "build/\n",
            "pyproject.toml": "[tool.rewriter]\nexclude = ['old']\n",
            "at_write.py": broken.replace("h += x", "h += x  # rewriter: ignore[out-of-place]"),
            "at_save.py": broken.replace("layer(x))", "layer(x))  # rewriter: ignore"),
            "other_rule.py": broken.replace("h += x", "h += x  # rewriter: ignore[delay-step]"),
        }
    )
    assert found() == ["other_rule.py", "train.py"]
    assert found("--exclude", "other_*") == ["train.py"]
    assert found("--select", "delay-step,clone-saved", code=0) == found("--ignore", "out-of-place", code=0) == []


def test_a_baseline_hides_old_findings_and_no_new_ones(tree, sh, found, broken):
    tree({"a.py": broken, "b.py": broken, "pyproject.toml": "[tool.rewriter]\nbaseline = 'known.json'\n"})
    assert "create it with --write-baseline" in sh("rewriter", "check", code=2).stderr
    sh("rewriter", "check", "--write-baseline")
    tree({"a.py": "# moved\n" + broken.replace("h += x", "h+=x  # skip"), "c.py": broken})
    assert found() == ["c.py"]
    sh("rewriter", "check", "c.py", "--write-baseline")
    assert found(code=0) == []
    assert found("--no-baseline") == ["a.py", "b.py", "c.py"]
    tree({"b.py": broken + broken.replace("Block", "Twin")})
    assert found() == ["b.py"]
    tree({"known.json": '{"version": 2}'})
    assert "version 2" in sh("rewriter", "check", code=2).stderr


def test_unusable_files_are_named_and_the_run_goes_on(tree, sh, broken):
    tree({"train.py": broken, "two.py": "import torch\nprint 'a'\n", "binary.py": b"\0\1", "bad.ipynb": "{"})
    Path("loop.py").symlink_to("loop.py")
    document = json.loads(sh("rewriter", "check", "--output-format=json", code=1).stdout)
    reasons = {item["path"]: item["reason"] for item in document["skipped"]}
    assert len(document["findings"]) == 1
    for path, cause in {"two.py": "Python 2", "binary.py": "binary", "bad.ipynb": "JSON", "loop.py": "loop"}.items():
        assert cause in reasons[path]
    named = sh("rewriter", "check", "train.py", "two.py", "nope.py", code=2).stdout
    assert all(part in named for part in ("train.py:12", "two.py: skipped: Python 2", "nope.py: skipped: no such file"))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["fix", "nope"], "nope: no such file or folder"),
        (["verify", "nope.py", "a.py"], "nope.py: no such file or folder"),
        (["fix", "--steps", "0"], "`steps` must be a whole number above 0"),
        (["fix", "--interactive"], "needs a terminal"),
        (["check", "--report", "a.py"], "would write HTML to a.py"),
        (["check", "misspelt"], "unknown key `exlude`; did you mean `exclude`?"),
        (["explain", "out-of-plac"], "did you mean `out-of-place`?"),
    ],
)
def test_a_mistake_gets_a_message_and_exit_code_2(tree, sh, arguments, message):
    tree({"a.py": "", "misspelt/pyproject.toml": "[tool.rewriter]\nexlude = []\n"})
    done = sh("rewriter", *arguments, code=2)
    assert message in done.stderr
    assert not done.stdout


def test_version_explain_and_completion(sh):
    assert re.fullmatch(r"rewriter \d+\.\d+\S*\n", sh("rewriter", "--version").stdout)
    assert set(codemods.rules()) <= set(sh("rewriter", "explain").stdout.split())
    assert "+=" in sh("rewriter", "explain", "out-of-place").stdout
    typed = {"_REWRITER_COMPLETE": "complete_bash", "COMP_WORDS": "rewriter explain det", "COMP_CWORD": "2"}
    assert sh("rewriter", env={**os.environ, **typed}).stdout.split() == ["detach-rollout", "detach-state"]


def test_standard_input_is_checked_in_place_of_a_file(tree, sh, broken):
    tree({"train.py": broken.replace("h += x", "h = h + x"), "pyproject.toml": ""})
    wide = broken.replace("h += x", "é = '残差'; h += (\n            x)").encode()
    for name in ("train.py", "not/saved/yet.py"):
        done = sh("rewriter", "check", "-q", "--output-format=json", "--stdin-filename", name, input=wide, code=1)
        (finding,) = json.loads(done.stdout)["findings"]
        assert [finding[key] for key in ("path", "line", "column", "end_line", "end_column")] == [name, 12, 9, 13, 15]
    sh("rewriter", "check")


def test_odd_names_and_special_files(tree, sh, broken):
    tree({"TRAIN.PY": broken, "red\x1b[31m.py": broken})
    os.mkfifo("pipe.py")
    said = sh("rewriter", "check", "--output-format", "github", code=1).stdout
    assert "file=TRAIN.PY" in said and "pipe.py::not a regular file" in said
    assert "\x1b" not in said


def test_a_folder_in_which_no_file_can_be_read_is_not_clean(tree, sh):
    tree({"old.py": "import torch\nprint 'loss'\nloss.backward()\n"})
    assert "no file in it could be read" in sh("rewriter", "check", ".", code=2).stdout
    tree({"new.py": "import torch\n"})
    sh("rewriter", "check", ".")
