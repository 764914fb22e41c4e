"""Programs that cannot be run as they are: they import a package that does not exist."""

import textwrap

HEAD = "import torch\nfrom torch import nn\nimport depot\n"


def program(text, **parts):
    return HEAD + textwrap.dedent(text).format(**parts)
