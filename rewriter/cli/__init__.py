"""The command line: arguments in, reports and exit codes out."""

from __future__ import annotations

import gc
import io
import os
import sys
from typing import NoReturn

from rewriter.cli.quick import check_if_plain
from rewriter.cli.terminal import complain
from rewriter.errors import RewriterError
from rewriter.stopping import obeying_signals


def main() -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    _require_a_working_directory()
    gc.set_threshold(100_000)  # at its usual pace, the collector doubles the time that syntax trees take
    try:
        with obeying_signals():
            check_if_plain(sys.argv[1:])
            from rewriter.cli.commands import run_command

            run_command(sys.argv[1:])
    except BrokenPipeError:  # as in `rewriter check | head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except RewriterError as error:
        complain(str(error))
    except OSError as error:  # a full disk, or a folder that was removed under us
        _require_a_working_directory()
        complain(": ".join(map(str, filter(None, (error.filename, error.strerror or error)))))
    except Exception as error:
        # Python's own exit code would be 1, which here means a finding or a rejected repair.
        import traceback

        traceback.print_exc()
        complain(f"rewriter itself failed, with {type(error).__name__}: {error}. Please report this.")
    finally:
        gc.freeze()  # or Python would search the syntax trees for garbage, and free them one by one, as it exits
    sys.exit(2)


def _require_a_working_directory() -> None:
    try:
        os.getcwd()
    except OSError:
        complain("the working directory no longer exists; change to another")
        sys.exit(2)
