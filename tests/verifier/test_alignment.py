import pytest

from rewriter.verifier.alignment import Alignment

TEXT = """\
def forward(x,
            scale=1):
    if(x.ndim > 1):
        x += f(x,
               scale)
    if scale: x *= scale
    x.relu_(); y = x
    return x
"""


@pytest.mark.parametrize(
    ("old", "new", "is_in_place"),
    [
        ("x += f(x,", "x = x + f(x,", True),
        ("               scale)", "               scale.clone())", True),
        ("    return x", "    x = x.clone()\n    return x", True),
        ("scale=1):", "scale=2):", False),
        ("if(x.ndim > 1):", "if(x.ndim > 2):", False),
        ("x *= scale", "x = x * scale", False),
        ("x.relu_();", "x = x.relu();", False),
        ("    return x", "        return x", False),
        ("    return x", "    global y\n    return x", False),
        ("    return x\n", "", False),
    ],
)
def test_only_simple_statements_at_one_depth_are_edited_in_place(old, new, is_in_place):
    text = TEXT.replace("    x.relu_(); y = x\n", "    if y:\n        y = x\n") if new == "        return x" else TEXT
    assert Alignment({"model.py": (text, text.replace(old, new))}).is_in_place is is_in_place
