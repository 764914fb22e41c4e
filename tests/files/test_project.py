from pathlib import Path

import pytest

from rewriter.errors import RewriterError
from rewriter.files import walk
from rewriter.files.project import open_project
from rewriter.settings import Settings


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def make(*names, **texts):
    for name, text in {**dict.fromkeys(names, ""), **texts}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def opened(*paths, **settings):
    return open_project([Path(path) for path in paths], Settings(**settings))


@pytest.mark.parametrize(
    ("names", "path", "root"),
    [
        (["p/src/a.py"], "p/src", "p/src"),
        (["p/src/a.py"], "p/src/a.py", "p/src"),
        (["p/src/a.py", "p/setup.py"], "p/src/a.py", "p"),
        (["p/src/a.py", "p/.git/HEAD"], "p/src", "p"),
        (["p/q/a.py", "p/q/pyproject.toml", "p/.git/HEAD"], "p/q/a.py", "p/q"),
        (["p/pkg/__init__.py", "p/pkg/sub/__init__.py"], "p/pkg/sub", "p"),
        (["p/__init__.py", "p/README.md"], "p", "p"),
        (["pyproject.toml", "v/site-packages/pkg/__init__.py"], "v/site-packages/pkg", "v/site-packages"),
    ],
)
def test_the_root(tmp_path, names, path, root):
    make(*names)
    assert opened(path).root == tmp_path / root


def test_only_the_paths_asked_about_are_targets():
    make("pyproject.toml", "train.py", "models/net.py", "models/try.ipynb", "notes.txt")
    project = opened("models")
    assert project.targets == {"models/net.py", "models/try.ipynb"}
    assert project.files == ("models/net.py", "models/try.ipynb", "train.py")


def test_the_root_holds_the_folder_where_a_command_runs(tmp_path):
    make("drive.py", "lib/net.py")
    project = opened("lib", run=("python drive.py",))
    assert (project.root, project.files, project.targets) == (tmp_path, ("drive.py", "lib/net.py"), {"lib/net.py"})


def test_one_file_does_not_cause_a_walk_of_home_or_of_all_installed_packages(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    make(
        ".git/HEAD",
        "a.py",
        "pkg/__init__.py",
        "other/b.py",
        "site-packages/x/__init__.py",
        "site-packages/y/__init__.py",
    )
    assert opened("a.py").files == ("a.py", "pkg/__init__.py")
    assert opened("other/b.py").files == ("b.py",)
    assert opened("site-packages/x").files == ("x/__init__.py",)


def test_the_search_around_a_target_is_bounded_but_not_within_it(monkeypatch):
    monkeypatch.setattr(walk, "MAX_CONTEXT_ENTRIES", 10)
    make("a.py", *(f"data/{number}/b.py" for number in range(30)))
    assert len(opened("a.py").files) < 10
    assert len(opened(".").targets) == 31


def test_gitignore_and_environments():
    make("a.py", "gen_a.py", "gen_keep.py", "build/b.py", "sub/c.py", "sub/d.py", "sub/gen_e.py", "local.py")
    make("myenv/pyvenv.cfg", "myenv/e.py", "conda/conda-meta/history", "conda/f.py", ".ipynb_checkpoints/g.ipynb")
    make(
        **{
            ".gitignore": "gen_*.py\r\n!gen_keep.py\nbuild/\n!\n",
            "sub/.gitignore": "/d.py\n",
            ".git/info/exclude": "local.py",
        }
    )
    assert opened(".").files == ("a.py", "gen_keep.py", "sub/c.py")
    assert opened("sub").targets == {"sub/c.py"}
    assert opened("build", "gen_a.py").targets == {"build/b.py", "gen_a.py"}


def test_an_ignored_package_is_read_but_is_no_target():
    make(".git/HEAD", "a.py", "lib/models/__init__.py", "lib/models/net.py", **{".gitignore": "models"})
    project = opened(".")
    assert (project.files, project.targets) == (("a.py", "lib/models/__init__.py", "lib/models/net.py"), {"a.py"})


def test_exclude_also_holds_for_a_named_file():
    make("pyproject.toml", "a.py", "old/b.py", "src/old/c.py", "src/d_test.py")
    exclude = ("/old", "*_test.py")
    assert opened(".", exclude=exclude).files == ("a.py", "src/old/c.py")
    assert opened("a.py", "old/b.py", exclude=exclude).targets == {"a.py"}


def test_links_are_named_and_not_followed():
    make("tree/a.py", "outside/b.py", "outside/data.bin")
    links = {"self": "self", "up": ".", "b.py": "../outside/b.py", "lib": "../outside", "gone.py": "nowhere"}
    for name, target in {**links, "alias.py": "a.py", "data.bin": "../outside/data.bin"}.items():
        Path("tree", name).symlink_to(target)
    project = opened("tree")
    reasons = {Path(item.path).name: item.reason for item in project.skipped}
    assert project.files == ("a.py",)
    assert reasons.keys() == links.keys()
    assert all("loop" in reasons[name] for name in ("self", "up"))
    assert all("out of the tree" in reasons[name] for name in ("b.py", "lib"))
    assert opened("tree/alias.py").targets == {"a.py"}
    assert not opened("tree/b.py").targets


def test_a_missing_path_does_not_stop_the_others():
    make("a.py")
    project = opened("a.py", "nope.py")
    assert project.targets == {"a.py"}
    assert [(item.path, item.reason) for item in project.skipped] == [("nope.py", "no such file or folder")]
    with pytest.raises(RewriterError, match=r"nope\.py: no such file"):
        opened("nope.py")
