import subprocess
import sys

import pytest

from rewriter import config
from rewriter.errors import RewriterError
from rewriter.settings import Settings


def load(folder, table, **overrides):
    (folder / "pyproject.toml").write_text(f"[tool.rewriter]\n{table}\n")
    return config.load(folder, overrides)


def test_options_win_over_the_file_but_ignore_and_exclude_add_to_it(tmp_path):
    table = 'steps = 5\ntimeout = 2.5\nunsafe-fixes = true\nselect = ["delay-step"]\nexclude = ["old"]'
    loaded = load(tmp_path, table, steps=7, timeout=None, unsafe_fixes=False, select=["clone-saved"], exclude=["new"])
    assert loaded.settings == Settings(steps=7, timeout=2.5, select=("clone-saved",), exclude=("old", "new"))


def test_paths_start_at_the_file_that_names_them(tmp_path):
    load(tmp_path, 'python = "env/bin/python"\nbaseline = "known.json"')
    (tmp_path / ".git").mkdir()
    (tmp_path / "part").mkdir()
    (tmp_path / "part" / "pyproject.toml").write_text("[project]\nname = 'part'\n")
    loaded = config.load(tmp_path / "part", {})
    assert (loaded.settings.python, loaded.baseline) == (str(tmp_path / "env/bin/python"), tmp_path / "known.json")


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("stpes = 5", "unknown key `stpes`; did you mean `steps`"),
        ("unsafe_fixes = true", "did you mean `unsafe-fixes`"),
        ("colour = true", "choose from select, ignore"),
        ('steps = "many"', "steps must be a whole number above 0, not 'many'"),
        ("steps = true", "steps must be a whole number"),
        ("timeout = nan", "timeout must be a number of seconds"),
        ('ignore = ["out-of-plaec"]', "unknown rule `out-of-plaec`; did you mean `out-of-place`"),
        ('min-evidence = "hope"', "one of program, unit, stand-ins"),
        ("guard = false", "only the command line"),
        ("steps = ", "TOML.*line 2"),
    ],
)
def test_a_mistake_is_named_with_its_file(tmp_path, table, message):
    with pytest.raises(RewriterError, match=rf"pyproject\.toml.*{message}"):
        load(tmp_path, table)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("pyproject.toml", "[project]\nname = 'a'"),
        ("pyproject.toml", "[tool.ruff.lint]\nselect = ['PLR']"),
        ("pyproject.toml", "[tool.ruff]\npreview = true\n[tool.ruff.lint]\nselect = ['PL']"),
        ("pyproject.toml", "[tool.ruff.lint]\npreview = true\nselect = ['ALL']\nignore = ['PLR6104']"),
        ("ruff.toml", "[lint]\npreview = true\nextend-select = ['PLR6104']\nignore = ['PL']"),
        ("ruff.toml", "[lint]\npreview = true\nexplicit-preview-rules = true\nselect = ['PLR']"),
        (".ruff.toml", "preview = true\n[lint]\nselect = ['ALL']"),
        (".ruff.toml", "preview = true\n[lint]\nselect = ['E', 'PLW']"),
    ],
)
def test_ruff_agrees_on_whether_it_would_undo_a_repair(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    (tmp_path / "a.py").write_text("def f(x, y):\n    x = x + y\n    return x\n")
    command = [sys.executable, "-m", "ruff", "check", "--no-cache", "--output-format=json", "a.py"]
    ruff = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert ruff.returncode in (0, 1)
    assert config.ruff_undoes_repairs(tmp_path) == ("PLR6104" in ruff.stdout)
