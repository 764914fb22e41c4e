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
    for name in ("pyproject.toml", "README.md"):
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
    call(environment / "bin/rewriter", "fix", "--no-cache", ".", cwd=demo, env=variables)
    assert "out = out + h" in (demo / "networks.py").read_text()
    assert (demo / "train.py").read_text().count("verdict = D(fake)") == 2
