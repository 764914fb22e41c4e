"""The command line: arguments in, reports and exit codes out."""

from __future__ import annotations

import io
import os
import signal
import sys
from types import FrameType
from typing import NoReturn

from rewriter.cli.commands import run_command
from rewriter.cli.terminal import complain
from rewriter.errors import RewriterError


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, _unwind)
    try:
        run_command(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:  # as in `rewriter check | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except RewriterError as error:
        complain(str(error))
    except Exception as error:
        # Python's own exit code would be 1, which here means a finding or a rejected repair.
        import traceback

        traceback.print_exc()
        complain(f"rewriter itself failed, with {type(error).__name__}: {error}. Please report this.")
    sys.exit(2)


def _unwind(number: int, frame: FrameType | None) -> None:
    """As an exception, a termination stops the runs and rolls back a half-written repair."""
    signal.signal(number, lambda *_: None)  # `timeout` sends it twice, and the second would cut that short
    sys.exit(128 + number)
