import textwrap

import pytest

from rewriter.drivers.synthetic import Synthetic
from rewriter.files.project import open_project
from rewriter.sandbox.pool import Pool
from rewriter.scan.suspect import Site, Suspect
from rewriter.settings import Settings
from rewriter.verifier.revision import ProgramRevision
from rewriter.verifier.verifier import Verifier


@pytest.fixture(scope="package")
def shared_pool(tmp_path_factory):
    """One interpreter for every project, since importing torch costs more than any test here."""
    with Pool(open_project([tmp_path_factory.mktemp("empty")], Settings()), Settings()) as pool:
        yield pool


class Driven:
    """A project on stand-ins. The suspect is the backward on the line marked `# suspect`."""

    def __init__(self, root, files, pool, *, has_backward, confident):
        for name, text in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(textwrap.dedent(text))
        self.project = open_project([root], Settings())
        self.pool = pool
        [site] = self.marked("# suspect")
        [saved] = self.marked("# saved") or [None]
        backward = site if has_backward else None
        suspect = Suspect("stepped", "recompute-forward", "", site, saved, backward=backward, confident=confident)
        self.site = site
        answer = Synthetic(self.project, pool).shapeless.answer(suspect)
        self.driver = answer.driver or answer.blocked

    def marked(self, mark):
        return [
            Site(name, number)
            for name in self.project.files
            for number, line in enumerate(self.project.source(name).text.split("\n"), 1)
            if line.endswith(mark)
        ]

    def edits(self, replacements):
        """Each `(old, new)` is applied to the one file that holds `old`."""
        edits = {}
        for old, new in replacements:
            [name] = [name for name in self.project.files if old in self.project.source(name).text]
            edits[name] = edits.get(name, self.project.source(name).text).replace(old, new)
        return edits

    def run(self, *replacements, program=None, **options):
        program = program or self.driver.program
        return self.pool.any().run(program, self.edits(replacements), project=self.project, **options)

    def verify(self, *replacements, program=None):
        before = ProgramRevision(self.pool, self.project, program or self.driver.program, {})
        return Verifier(before).verify(before.edited(self.edits(replacements)), {"same"})


@pytest.fixture
def drive(tmp_path, shared_pool):
    def drive(files, *, has_backward=True, confident=True):
        files = {"train.py": files} if isinstance(files, str) else files
        return Driven(tmp_path, files, shared_pool, has_backward=has_backward, confident=confident)

    return drive
