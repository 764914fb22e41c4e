import textwrap

import pytest

from rewriter.drivers import stand_ins
from rewriter.files.project import open_project
from rewriter.sandbox.sandbox import Sandbox
from rewriter.scan.suspect import Site, Suspect
from rewriter.settings import Settings


@pytest.fixture(scope="package")
def shared_sandbox(tmp_path_factory):
    """One interpreter for every project, since importing torch costs more than any test here."""
    with Sandbox(open_project([tmp_path_factory.mktemp("empty")], Settings()), Settings()) as sandbox:
        yield sandbox


class Driven:
    """A project on stand-ins. The suspect is the backward on the line marked `# suspect`."""

    def __init__(self, root, files, sandbox, *, has_backward):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(textwrap.dedent(text))
        self.project = open_project([root], Settings())
        self.sandbox = sandbox
        [site] = [
            Site(name, number)
            for name in files
            for number, line in enumerate(self.project.source(name).text.split("\n"), 1)
            if line.endswith("# suspect")
        ]
        suspect = Suspect("stepped", "recompute-forward", "", site, backward=site if has_backward else None)
        self.site = site
        [self.driver] = stand_ins.drivers(self.project, suspect, sandbox)

    def run(self, *replacements, program=None, **options):
        """Runs the driver's program, with each `(old, new)` applied to the one file that holds `old`."""
        edits = {}
        for old, new in replacements:
            [name] = [name for name in self.project.files if old in self.project.source(name).text]
            edits[name] = edits.get(name, self.project.source(name).text).replace(old, new)
        return self.sandbox.run(program or self.driver.program, edits, project=self.project, **options)


@pytest.fixture
def drive(tmp_path, shared_sandbox):
    def drive(files, *, has_backward=True):
        files = {"train.py": files} if isinstance(files, str) else files
        return Driven(tmp_path, files, shared_sandbox, has_backward=has_backward)

    return drive
