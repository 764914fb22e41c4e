import pytest

from rewriter.index.facts import ProjectIndex
from rewriter.verifier.separation import train_apart

MODELS = "class Sketcher:\n    pass\nclass Painter:\n    pass\nsketcher = Sketcher()\npainter = Painter()\n"


@pytest.mark.parametrize(
    ("uses", "is_apart"),
    [
        ("y = sketcher(x)\npainter.fit(x)", True),
        ("y = sketcher(x)\npainter.fit(y.detach())", True),
        ("y = sketcher(x)\ny = x\npainter.fit(y)", True),
        ("y = sketcher(x)\npainter.fit(2 * y)", False),
        ("def draft():\n    return sketcher(x)\npainter.fit(draft())", False),
        ("def fit(y):\n    painter.fit(y)\nfit(sketcher(x))", False),
        ("painter.encoder = sketcher.encoder", False),
        ("both = [sketcher, painter]", False),
    ],
)
def test_a_cut_in_one_class_cannot_reach_another_that_feeds_it_nothing(uses, is_apart):
    facts = ProjectIndex({"train.py": MODELS + uses})
    [painter], [sketcher] = (facts.index.definitions[name] for name in ("Painter", "Sketcher"))
    assert train_apart(facts, painter, sketcher) == is_apart
