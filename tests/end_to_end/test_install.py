import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def call(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    copy = tmp_path_factory.mktemp("repository")
    for name in ("rewriter", "codemods"):
        shutil.copytree(CHECKOUT / name, copy / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "hatch_build.py", ".pre-commit-hooks.yaml"):
        shutil.copy(CHECKOUT / name, copy)
    call("git", "init", "--quiet", cwd=copy)
    call("git", "add", ".", cwd=copy)
    call("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "copy", cwd=copy)
    return copy


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_repairs_the_demo(source, repository, tmp_path):
    requirement = f"git+{repository.as_uri()}"
    if source == "wheel":
        call(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, repository)
        (requirement,) = tmp_path.glob("*.whl")
    environment = tmp_path / "environment"
    call(sys.executable, "-m", "venv", "--without-pip", environment)
    call(sys.executable, "-m", "pip", "--python", environment / "bin/python", "install", "--no-deps", requirement)
    # Borrow the dependencies. A folder named in a .pth file has its own .pth files ignored, so not the checkout.
    next(environment.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    demo = shutil.copytree(CHECKOUT / "demo", tmp_path / "demo")
    variables = {name: value for name, value in os.environ.items() if name not in ("VIRTUAL_ENV", "PYTHONPATH")}
    python = environment / "bin/python"
    assert str(environment) in call(python, "-c", "import rewriter; print(rewriter.__file__)", cwd=demo, env=variables)
    (packages,) = environment.glob("lib/*/site-packages")
    assert (packages / "rewriter/py.typed").exists() and not (packages / "codemods").exists()
    (packages / "codemods.py").write_text("raise ImportError('a package of the same name that the user has')")
    call(environment / "bin/rewriter", "fix", "--no-cache", ".", cwd=demo, env=variables)
    assert "out = out + h" in (demo / "networks.py").read_text()
    assert (demo / "train.py").read_text().count("verdict = D(fake)") == 2


def test_the_hook_stops_a_commit_without_installing_torch(repository, tmp_path):
    project = shutil.copytree(CHECKOUT / "demo", tmp_path / "demo")
    revision = call("git", "rev-parse", "HEAD", cwd=repository).strip()
    hook = {"id": "rewriter-check", "args": ["--select", "out-of-place"]}
    (project / ".pre-commit-config.yaml").write_text(
        json.dumps({"repos": [{"repo": str(repository), "rev": revision, "hooks": [hook]}]})
    )
    call("git", "init", "--quiet", cwd=project)
    call("git", "add", ".", cwd=project)
    home = tmp_path / "pre-commit"
    variables = {**os.environ, "PRE_COMMIT_HOME": str(home), "REWRITER_CACHE_DIR": str(tmp_path / "cache")}
    command = [sys.executable, "-m", "pre_commit", "run", "--all-files"]
    done = subprocess.run(command, cwd=project, env=variables, capture_output=True, text=True)
    assert "networks.py:15:9: out-of-place" in done.stdout, done.stdout + done.stderr
    assert done.returncode == 1
    installed = {path.name for path in home.glob("repo*/py_env*/lib/*/site-packages/*")}
    assert "rewriter" in installed and "torch" not in installed
    (project / "networks.py").write_text((project / "networks.py").read_text().replace("out += h", "out = out + h"))
    assert "Passed" in call(*command, cwd=project, env=variables)
