"""A file as Python text, and the way back to its bytes."""

from __future__ import annotations

import codecs
import functools
import stat
import tokenize
from dataclasses import dataclass
from pathlib import Path

from rewriter.errors import RewriterError
from rewriter.files import lines

MAX_CODE_MEGABYTES = 5
MAX_NOTEBOOK_MEGABYTES = 100  # outputs make up nearly all of a notebook


@dataclass(frozen=True)
class Source:
    """`text` is what every other part sees: decoded, each line ended by `\\n`; for a notebook, its code cells."""

    raw: bytes
    text: str
    notebook: bool = False
    cells: tuple[tuple[int, int], ...] = ()
    """For each code cell, the line of `text` where it starts and its number among all cells."""
    problem: str | None = None
    """Why some cells are not in `text`."""

    def encode(self, text: str) -> bytes:
        """The file's bytes once its text is `text`, with every byte outside the changed lines kept.

        Raises `RewriterError` if the file cannot hold that text.
        """
        if text == self.text:
            return self.raw
        if self.notebook:
            from rewriter.files import notebook

            return notebook.store(self.raw, text)
        raw = _store(self.raw, self.text, text)
        if lines.bare(_python_text(raw)) != lines.bare(text):
            raise RewriterError("the edit would not read back the same in the file's encoding and line ends")
        return raw

    def line(self, number: int) -> str:
        return self._lines[number - 1] if 0 < number <= len(self._lines) else ""

    @functools.cached_property
    def _lines(self) -> list[str]:
        return self.text.split("\n")

    def locate(self, line: int) -> tuple[int | None, int]:
        """The cell and line that a user knows `text`'s line by."""
        for start, number in reversed(self.cells):
            if start <= line:
                return number, line - start + 1
        return None, line

    def text_line(self, cell: int | None, line: int) -> int:
        """The inverse of `locate`."""
        return next((start + line - 1 for start, number in self.cells if number == cell), line)


def read(path: Path) -> Source:
    """Raises `RewriterError` with the reason, which leaves naming the file to the caller."""
    limit = MAX_NOTEBOOK_MEGABYTES if path.suffix.lower() == ".ipynb" else MAX_CODE_MEGABYTES
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise RewriterError("not a regular file")
        if status.st_size > limit * 2**20:
            raise RewriterError(f"too large: {status.st_size / 2**20:.1f} MB, and the limit is {limit} MB")
        return decode(path.name, path.read_bytes())
    except OSError as error:
        raise RewriterError(f"cannot be read: {error.strerror}") from error


def decode(name: str, raw: bytes) -> Source:
    if raw.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        raise RewriterError("saved as UTF-16 or UTF-32, which Python and Jupyter cannot read; save it as UTF-8")
    if b"\0" in raw:
        raise RewriterError("a binary file: it holds NUL bytes")
    if name.lower().endswith(".ipynb"):
        from rewriter.files import notebook

        text, cells, problem = notebook.load(raw)
        return Source(raw, text, notebook=True, cells=cells, problem=problem)
    return Source(raw, _python_text(raw))


def as_saved(text: str) -> bytes:
    """The bytes that an editor would save."""
    try:
        return text.encode(_encoding(text.encode(errors="replace")), "replace")
    except RewriterError:  # reading them says why
        return text.encode(errors="replace")


def as_shown(raw: bytes) -> str:
    return raw.removeprefix(codecs.BOM_UTF8).decode(_encoding(raw))


def _encoding(raw: bytes) -> str:
    # Only the ASCII matters to a cookie, and `tokenize` refuses a first line that is not UTF-8.
    head = (line.decode("utf-8", "ignore").encode() for line in raw[:4096].splitlines(keepends=True))
    try:
        encoding, _ = tokenize.detect_encoding(lambda: next(head, b""))
    except SyntaxError as error:
        raise RewriterError(f"its coding cookie cannot be used: {error.msg}") from error
    return encoding.removesuffix("-sig")


def _python_text(raw: bytes) -> str:
    encoding = _encoding(raw)
    body = raw.removeprefix(codecs.BOM_UTF8)
    try:
        text = body.decode(encoding)
    except UnicodeDecodeError as error:
        line = len(body[: error.start + 1].splitlines())
        raise RewriterError(
            f"line {line} is not valid {encoding} (byte 0x{body[error.start]:02x}); "
            "name the file's encoding in its first line, as in `# coding: latin-1`"
        ) from error
    except (LookupError, UnicodeError) as error:
        raise RewriterError(f"its coding cookie cannot be used: {error}") from error
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text + "\n" if text and not text.endswith("\n") else text


def _store(raw: bytes, old: str, new: str) -> bytes:
    # Latin-1 maps bytes to characters one to one, so kept lines never pass through the file's own codec,
    # which may spell a character in two ways.
    encoding = _encoding(raw)
    body = raw.removeprefix(codecs.BOM_UTF8)
    stored = lines.split(body.decode("latin-1"))
    shown = [line.rstrip("\r\n") for line in stored]
    spelled = dict(zip(lines.bare(old), shown, strict=False))
    try:
        edited = [spelled.get(line) or line.encode(encoding).decode("latin-1") for line in lines.bare(new)]
    except UnicodeEncodeError as error:
        raise RewriterError(f"the edit holds {error.object[error.start]!r}, which {encoding} cannot store") from error
    return raw[: len(raw) - len(body)] + "".join(lines.splice(stored, shown, edited)).encode("latin-1")
