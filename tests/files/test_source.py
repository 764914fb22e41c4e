import codecs
import os
import random

import pytest

from rewriter.errors import RewriterError
from rewriter.files import source, syntax
from rewriter.files.suppression import ignored


def edit(raw, old, new):
    decoded = source.decode("a.py", raw)
    assert "\r" not in decoded.text
    assert old in decoded.text
    return decoded.encode(decoded.text.replace(old, new))


@pytest.mark.parametrize(
    ("raw", "expected"),
    [
        (b"a = 1\nx += y\nb = 2\n", b"a = 1\nz = 0\nx = x + y\nb = 2\n"),
        (b"a = 1\r\nx += y\r\nb = 2\r\n", b"a = 1\r\nz = 0\r\nx = x + y\r\nb = 2\r\n"),
        (b"a = 1\rx += y\rb = 2\r", b"a = 1\rz = 0\rx = x + y\rb = 2\r"),
        (b"a = 1\nx += y\r\nb = 2\n", b"a = 1\nz = 0\r\nx = x + y\r\nb = 2\n"),
        (b"a = 1\r\nx += y", b"a = 1\r\nz = 0\r\nx = x + y"),
        (b"x += y", b"z = 0\nx = x + y"),
        (codecs.BOM_UTF8 + b"x += y\n", codecs.BOM_UTF8 + b"z = 0\nx = x + y\n"),
        (b"# coding: latin-1\nx += y  # \xe9\n", b"# coding: latin-1\nz = 0\nx = x + y  # \xe9\n"),
        (b"# \xe9\n# coding: latin-1\nx += y\n", b"# \xe9\n# coding: latin-1\nz = 0\nx = x + y\n"),
        (b"# coding: gbk\nx += y  # \xcc\xdd\xb6\xc8\n", b"# coding: gbk\nz = 0\nx = x + y  # \xcc\xdd\xb6\xc8\n"),
        # cp932 has two spellings of this character, and Python writes the other one.
        (b"# coding: cp932\n# \x87\x90\nx += y\n", b"# coding: cp932\n# \x87\x90\nz = 0\nx = x + y\n"),
        (b"s = '\x0c\xe2\x80\xa8'\n\x0c\nx += y\n", b"s = '\x0c\xe2\x80\xa8'\n\x0c\nz = 0\nx = x + y\n"),
    ],
)
def test_an_edit_keeps_every_other_byte(raw, expected):
    assert edit(raw, "x += y", "z = 0\nx = x + y") == expected


def test_a_line_added_after_an_unterminated_one():
    assert edit(b"a\r\nb", "b\n", "b\nc\n") == b"a\r\nb\r\nc"


def test_random_edits_read_back_and_keep_the_ends_of_other_lines():
    rng = random.Random(0)
    for _ in range(300):
        stored = [f"v{index} = 0".encode() + rng.choice([b"\n", b"\r\n"]) for index in range(rng.randint(1, 12))]
        decoded = source.decode("a.py", b"".join(stored))
        kept = [index for index in range(len(stored)) if rng.random() < 0.7]
        text = "".join(f"v{index} = 0\n" + "new()\n" * rng.randint(0, 2) for index in kept)
        raw = decoded.encode(text)
        assert source.decode("a.py", raw).text == text
        assert [line for line in raw.splitlines(keepends=True) if b"new" not in line] == [stored[i] for i in kept]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [("x = 1", "x = '梯'", "cannot store"), ("# coding", "import a\nimport b\n# coding", "not valid utf-8")],
)
def test_an_edit_that_the_file_cannot_hold_is_refused(old, new, reason):
    with pytest.raises(RewriterError, match=reason):
        edit(b"# coding: latin-1\nx = 1  # \xe9\n", old, new)


@pytest.mark.parametrize(
    ("raw", "reason"),
    [
        (b"\x7fELF\x00\x00", "binary"),
        ("x = 1\n".encode("utf-16"), "UTF-16"),
        (b"x = 1\ny = 2\nz = '\xe9'\n", r"line 3 is not valid utf-8 \(byte 0xe9\)"),
        (b"# coding: klingon\n", "klingon"),
        (b"# coding: hex\n", "cookie"),
        (codecs.BOM_UTF8 + b"# coding: latin-1\n", "cookie"),
        (b"#" * (6 << 20), "the limit is 5 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_file_is_refused_with_the_reason(tmp_path, raw, reason):
    (tmp_path / "a.py").write_bytes(raw)
    with pytest.raises(RewriterError, match=reason):
        source.read(tmp_path / "a.py")


def test_a_pipe_is_not_opened(tmp_path):
    os.mkfifo(tmp_path / "a.py")
    with pytest.raises(RewriterError, match="not a regular file"):
        source.read(tmp_path / "a.py")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("x = 1\nprint 'hello'\n", r"Python 2 source \(line 2"),
        ("try:\n    pass\nexcept OSError, error:\n    pass\n", "Python 2"),
        ("raise ValueError, 'no'\n", "Python 2"),
        ("x = 1\ndef f(:\n", "syntax error on line 2"),
        ("x = " + "[" * 3000 + "]" * 3000, "nested too deeply"),
        ("x = 1" + " + 1" * 100_000, "nested too deeply"),
    ],
    ids=lambda value: value[:20],
)
def test_parsing_names_the_cause(text, reason):
    with pytest.raises(RewriterError, match=reason):
        syntax.parse("a.py", text)


@pytest.mark.skipif("sys.version_info >= (3, 12)")
@pytest.mark.parametrize("text", ["type Pair = tuple[int, int]", "def first[T](xs: list[T]): ...", 'f"{row["a"]}"'])
def test_newer_syntax_is_told_from_a_mistake(text):
    with pytest.raises(RewriterError, match=r"syntax of Python 3\.12"):
        syntax.parse("a.py", text)


@pytest.mark.parametrize(
    "build",
    [
        lambda n: "x = " + "[" * n + "]" * n,
        lambda n: "x = a" + " + a" * n,
        lambda n: "x = a" + " or a" * n,
        lambda n: "x = a" + ".f()" * (n // 2),
        lambda n: "x = (" + "'a'\n" * n + ")",
        lambda n: "if a: pass\n" + "elif a: pass\n" * n,
    ],
)
def test_libcst_copes_with_whatever_is_within_the_nesting_limit(build):
    from libcst import parse_module
    from libcst.metadata import MetadataWrapper, PositionProvider

    within = build(syntax.MAX_NESTING - 6)
    syntax.require_shallow("a.py", within)
    assert MetadataWrapper(parse_module(within)).resolve(PositionProvider)
    with pytest.raises(RewriterError, match="limit of 120"):
        syntax.require_shallow("a.py", build(syntax.MAX_NESTING + 6))


def test_suppression_comments():
    text = (
        "a += 1  # rewriter: ignore\n"
        "b += 1  # noqa: E501  # rewriter: ignore[clone-saved, out-of-place]\n"
        "c += 1  # rewriter: ignore[delay-step]\n"
        "d += '# rewriter: ignore'\n"
        "e += f(\n"
        "    1,\n"
        ")  # rewriter: ignore[out-of-place]\n"
        "# rewriter: ignore\n"
        "g += 1\n"
    )
    assert [line for line in range(1, 10) if ignored(text, line, "out-of-place")] == [1, 2, 5, 6, 7]
