import itertools
import textwrap
import zlib

import pytest

from rewriter.files.project import open_project
from rewriter.sandbox.pool import Pool
from rewriter.settings import Settings


def pytest_addoption(parser):
    parser.addoption("--every-case", action="store_true", help="run all the cases of the tests marked `sampled`")


def pytest_collection_modifyitems(config, items):
    """A case is chosen by its name, so a new one leaves the choice of the others as it is."""
    if not config.getoption("--every-case"):
        left_out = {it for it in items if it.get_closest_marker("sampled") and zlib.crc32(it.name.encode()) % 4}
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    """One interpreter for a file's tests, since each new one spends seconds on importing torch."""
    settings = Settings(unsafe_fixes=True)
    with Pool(open_project([tmp_path_factory.mktemp("empty")], settings), settings) as pool:
        yield pool


@pytest.fixture
def project(tmp_path, monkeypatch):
    """Writes files into a new folder, and makes it the working directory."""
    numbers = itertools.count()
    monkeypatch.setenv("REWRITER_CACHE_DIR", str(tmp_path / "cache"))

    def write(files):
        root = tmp_path / f"project{next(numbers)}"
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(textwrap.dedent(text).lstrip("\n"))
        monkeypatch.chdir(root)
        return root

    return write
