"""The command line: arguments in, reports and exit codes out."""

from __future__ import annotations

import io
import os
import signal
import sys
from typing import NoReturn

from rewriter.cli.commands import run_command
from rewriter.cli.terminal import complain
from rewriter.errors import RewriterError


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    # As an exception, a termination unwinds: runs are stopped, and a half-written repair is rolled back.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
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
