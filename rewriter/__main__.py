"""`python -m rewriter`."""

import os
import sys

if __name__ == "__main__":
    # `-m` puts the working directory first, where a project's `random.py` would stand in for the library's.
    if sys.path[0] == os.getcwd() != os.path.dirname(os.path.dirname(__file__)):
        del sys.path[0]

    from rewriter.cli import main

    main()
