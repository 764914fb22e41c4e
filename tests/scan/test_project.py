"""The scan across files: targets, unusable files, workers and the cache."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from rewriter.files.project import Project, open_project
from rewriter.scan import MOST_DOUBTFUL, scan, workers
from rewriter.scan.suspect import Site
from rewriter.settings import Settings

BLOCK = """\
from torch import nn

def block():
    return nn.Sequential(nn.Linear(4, 4), nn.ReLU())
"""
MODEL = """\
from torch import nn
from block import block

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = block()

    def forward(self, x):
        out = self.block(x)
        out += x
        return out
"""
UPDATE = """\
def update(a, loss):
    loss.backward(retain_graph=True)
    a.step()
"""
TRAIN = """\
import torch
from block import block
from update import update

def main():
    maker, judge = block(), block()
    verdict = judge(maker(torch.randn(4))).sum()
    update(torch.optim.SGD(judge.parameters()), verdict)
    update(torch.optim.SGD(maker.parameters()), -verdict)
"""


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("REWRITER_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def root(tmp_path, cache):
    folder = tmp_path / "project"
    folder.mkdir()
    (folder / "block.py").write_text(BLOCK)
    (folder / "model.py").write_text(MODEL)
    return folder


@pytest.fixture
def analysed(monkeypatch):
    """The names of the files that were walked, not served from the cache."""
    names, original = [], workers.reports

    def spy(project, missing, *rest):
        names.extend(missing)
        return original(project, missing, *rest)

    monkeypatch.setattr(workers, "reports", spy)
    return names


def run(root, *targets, **options):
    settings = Settings(**options)
    project = open_project([root], settings)
    return scan(Project(project.root, project.files, frozenset(targets or project.files)), settings)


def test_a_suspect_tells_its_story_through_the_callers_of_a_target(root):
    (root / "update.py").write_text(UPDATE)
    (root / "train.py").write_text(TRAIN)
    [suspect] = run(root, "update.py").suspects
    assert suspect.site == suspect.changed == Site("update.py", 3, "update")
    assert suspect.saved == Site("train.py", 7, "main")
    assert suspect.backward == Site("update.py", 2, "update")
    assert suspect.via == (Site("train.py", 8, "main"), Site("train.py", 9, "main"))
    assert suspect.message.startswith("`a.step()` changes weights that `judge(maker(torch.randn(4)))` saved")


def test_only_targets_are_reported_or_skipped(root):
    (root / "broken.py").write_text("from block import block\ndef f(:\n")
    result = run(root, "block.py")
    assert (result.suspects, result.skipped) == ((), ())


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"def f(:\n", "syntax error"),
        (b"print 'old'\n", "Python 2"),
        (b"x = " + b"[" * 300 + b"]" * 300, "nested too deeply"),
        (b"import torch\nx = torch.exp(w)" + b".t()" * 2000 + b"\nx.backward()\n", "nested too deeply"),
        (b"\x00\x01\x02", "binary"),
    ],
    ids=["syntax", "python2", "brackets", "chain", "binary"],
)
def test_an_unusable_file_is_named_and_the_others_go_on(root, content, cause):
    (root / "bad.py").write_bytes(content)
    result = run(root)
    [skipped] = result.skipped
    assert skipped.path.endswith("bad.py")
    assert cause in skipped.reason
    assert [suspect.site for suspect in result.suspects] == [Site("model.py", 11, "Net.forward")]


def test_circular_imports_and_endless_recursion_end(root):
    (root / "a.py").write_text(
        "import torch\nfrom b import *\nclass A(B): pass\ndef f(x): return g(x)\nf(A).backward()"
    )
    (root / "b.py").write_text("import torch\nfrom a import *\nclass B(A): pass\ndef g(x): return f(x) + g(x)")
    result = run(root, "a.py", "b.py")
    assert (result.suspects, result.skipped) == ((), ())


def test_doubtful_suspects_are_bounded(root):
    functions = (f"def f{n}(x):\n    y = torch.exp(x)\n    y += 2\n    return y\n" for n in range(3 * MOST_DOUBTFUL))
    (root / "many.py").write_text("import torch\n" + "".join(functions))
    assert [suspect.confident for suspect in run(root, "many.py").suspects] == [False] * MOST_DOUBTFUL


def test_workers_find_what_one_process_finds(root):
    for number in range(4 * workers.FILES_PER_TASK):
        (root / f"model_{number}.py").write_text(MODEL)
    alone = run(root, jobs=1, cache=False)
    assert len(alone.suspects) == 4 * workers.FILES_PER_TASK + 1
    assert run(root, jobs=2, cache=False) == alone


def test_a_second_run_is_served_from_the_cache(root, analysed):
    first = run(root)
    analysed.clear()
    assert run(root) == first
    assert analysed == []
    assert sorted(path.name for path in root.iterdir()) == ["block.py", "model.py"]


def test_editing_a_file_refreshes_those_that_depend_on_it(root, analysed):
    (root / "other.py").write_text("x = 1\n")
    assert run(root).suspects
    analysed.clear()
    (root / "block.py").write_text(BLOCK.replace("ReLU", "GELU"))
    assert not run(root).suspects
    assert analysed == ["block.py", "model.py"]


def test_a_new_file_can_change_what_an_import_means(root):
    (root / "block.py").unlink()
    assert not [suspect for suspect in run(root).suspects if suspect.confident]
    (root / "block.py").write_text(BLOCK)
    assert [suspect for suspect in run(root).suspects if suspect.confident]


def test_a_file_that_changes_during_the_scan_is_not_cached(root, monkeypatch):
    original = workers.reports

    def edit_afterwards(*arguments):
        reports = original(*arguments)
        (root / "block.py").write_text(BLOCK.replace("ReLU", "GELU"))
        return reports

    with monkeypatch.context() as patch:
        patch.setattr(workers, "reports", edit_afterwards)
        assert run(root).suspects
    assert not run(root).suspects


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda _: b"\xff\xfe\n[", lambda old: old[:-9], lambda old: old.replace(b", 11,", b", 12,")],
    ids=["empty", "noise", "cut", "altered"],
)
def test_a_damaged_cache_is_rebuilt(root, cache, damage, analysed):
    first = run(root)
    [file] = cache.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    analysed.clear()
    assert run(root) == run(root) == first
    assert analysed == ["block.py", "model.py"]


def test_a_cache_that_is_off_or_cannot_be_written_changes_nothing(root, cache):
    first = run(root, cache=False)
    assert not cache.exists()
    cache.write_text("a file where the folder should be")
    assert run(root) == first


def test_runs_at_once_agree_and_load_neither_torch_nor_libcst(root, cache):
    program = (
        "import pathlib, sys; from rewriter.scan import scan; from rewriter.settings import Settings;"
        "from rewriter.files.project import open_project;"
        "result = scan(open_project([pathlib.Path(sys.argv[1])], Settings()), Settings());"
        "print(len(result.suspects), {'torch', 'libcst'} & set(sys.modules))"
    )
    with ThreadPoolExecutor(4) as pool:
        outputs = pool.map(subprocess.check_output, [[sys.executable, "-c", program, root]] * 4)
    assert set(outputs) == {b"1 set()\n"}
    assert len(list(cache.iterdir())) == 1
