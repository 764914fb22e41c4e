import pytest

from benchmarks.injected.operators import inject


@pytest.mark.parametrize(
    ("edit", "before", "after"),
    [
        ("augment 1", "self.a = self.a - b\r\n", "self.a -= b\r\n"),
        ("underscore 1 exp", "a = b.expm1().exp()", "a = b.expm1().exp_()"),
        ("inplace 1", "a = [Drop(rate(2)), ]\n", "a = [Drop(rate(2), inplace=True), ]\n"),
        ("drop 1 data; drop 1 clone", "a = b.dataset.data.clone()\n", "a = b.dataset\n"),
        ("overwrite 1", "a = f(a)\n", "a[:] = f(a)\n"),
        ("mask 1", "a = torch.clamp(a, max=3)\n", "a[a > 3] = 3\n"),
        ("rename 1 a b", "aa = a\n", "aa = b\n"),
        ("reuse 2 1", "a = f(b)\ng(f(b))\n", "a = f(b)\ng(a)\n"),
        ("unwrap 1", "with c:\n\tif a:\n\t\tb()\n\n\td()\ne()\n", "if a:\n\tb()\n\nd()\ne()\n"),
        ("move 3 1", "a()\nfor b in c:\n  d()\n  e()\n", "a()\nd()\nfor b in c:\n  e()\n"),
        ("cache 1", "@property\ndef f(): ...\n", "import functools\n@functools.cached_property\ndef f(): ...\n"),
        ("delete 1-2; retain 3", "a()\nb()\nc.backward()\n", "c.backward(retain_graph=True)\n"),
    ],
)
def test_an_edit_changes_only_its_lines(edit, before, after):
    assert inject(before, edit) == after


@pytest.mark.parametrize("edit", ["augment 2", "unwrap 1", "delete 2"])
def test_an_edit_that_does_not_fit_is_refused(edit):
    with pytest.raises((ValueError, SyntaxError)):
        inject("if a:\n    b = c + 1\n", edit)
