"""Every folder in golden/ is compared as text, executed, and left alone by a second `fix`."""

import shutil
from pathlib import Path

import pytest

import codemods
import rewriter
from codemods.interface.codemod import UNSAFE, discover
from rewriter.files.project import open_project
from rewriter.protocol.request import Program
from rewriter.settings import Settings

GOLDEN = Path(__file__).parents[2] / "golden"
CASES = sorted(path.parent.relative_to(GOLDEN).as_posix() for path in GOLDEN.glob("*/*/before.py"))


def expected(case):
    return next(path for name in ("after.py", "before.py") if (path := GOLDEN / case / name).exists()).read_text()


def copy(folder):
    return shutil.copytree(GOLDEN, folder / "cases", ignore=shutil.ignore_patterns("after.py"))


@pytest.fixture(scope="module")
def repaired(tmp_path_factory):
    """Made from the expected texts, or each worker that needs it would repeat the first `fix`."""
    tree = copy(tmp_path_factory.mktemp("repaired"))
    for case in CASES:
        (tree / case / "before.py").write_text(expected(case))
    return tree


def fix(tree):
    result = rewriter.fix(tree, unsafe_fixes=True, cache=False)
    assert not result.skipped
    findings = {case: [f for f in result.findings if f.path.endswith(f"{case}/before.py")] for case in CASES}
    return findings, {case: (tree / case / "before.py").read_text() for case in CASES}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return fix(copy(tmp_path_factory.mktemp("golden")))


@pytest.fixture(scope="module")
def second(repaired, tmp_path_factory):
    return fix(shutil.copytree(repaired, tmp_path_factory.mktemp("again") / "cases"))


@pytest.mark.parametrize("case", CASES)
def test_the_repair_is_the_expected_text(case, first):
    findings, texts = first
    assert texts[case] == expected(case)
    if (GOLDEN / case / "after.py").exists():
        assert {finding.status for finding in findings[case]} == {"fixed"}
        assert case.partition("/")[0] in {finding.rule for finding in findings[case]}
        assert all(finding.evidence == "program" and finding.proof.parameters for finding in findings[case])
    else:
        assert all(finding.status == "unreproduced" for finding in findings[case])


@pytest.mark.parametrize("case", CASES)
def test_the_result_trains_to_its_end(case, repaired, pool):
    with pool.borrow() as sandbox:
        run = sandbox.run(Program("script", f"{case}/before.py"), project=open_project([repaired], Settings()))
    assert run.failure is None, run.output


@pytest.mark.parametrize("case", [case for case in CASES if "/thread_" in case])
def test_each_forum_program_fails_as_its_author_saw(case, pool, tmp_path):
    shutil.copy(GOLDEN / case / "before.py", tmp_path)
    with pool.borrow() as sandbox:
        run = sandbox.run(Program("script", "before.py"), project=open_project([tmp_path], Settings()))
    assert "modified by an inplace operation" in run.failure.message


@pytest.mark.parametrize("case", CASES)
def test_a_second_fix_changes_nothing(case, second):
    findings, texts = second
    assert texts[case] == expected(case)
    assert all(finding.status == "unreproduced" for finding in findings[case])


def test_an_unsafe_repair_is_shown_but_not_written(tmp_path):
    cases = ["detach-state/thread_003_lstm_actor_critic", "detach-rollout/advantages_attached_too"]
    for number, case in enumerate(cases):
        shutil.copy(GOLDEN / case / "before.py", tmp_path / f"train{number}.py")
    result = rewriter.fix(tmp_path, cache=False)
    assert {finding.relation for finding in result.findings} == UNSAFE
    for finding in result.findings:
        assert finding.status == "unsafe"
        assert "detach()" in finding.patch
        assert any("assumes" in note for note in finding.notes)
    for number, case in enumerate(cases):
        assert (tmp_path / f"train{number}.py").read_text() == (GOLDEN / case / "before.py").read_text()


def test_no_grad_never_goes_around_the_call_that_trains(tmp_path, monkeypatch):
    monkeypatch.setattr("codemods.detach_rollout._detached_where_made", lambda *_: ())
    shutil.copy(GOLDEN / "detach-rollout/thread_001_lightning_rollout/before.py", tmp_path)
    (finding,) = rewriter.fix(tmp_path, cache=False).findings
    assert finding.patch.count("with torch.no_grad():") == 1
    assert ".fit(" not in finding.patch


def test_each_codemod_has_cases_of_both_kinds():
    assert sorted(codemod.name for codemod in discover()) == codemods.rules()
    for rule in codemods.rules():
        assert {(GOLDEN / case / "after.py").exists() for case in CASES if case.startswith(rule)} == {True, False}


def test_about_two_in_five_cases_must_change_nothing():
    assert 0.36 <= sum(not (GOLDEN / case / "after.py").exists() for case in CASES) / len(CASES) <= 0.5
