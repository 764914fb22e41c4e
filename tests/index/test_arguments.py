import pytest

from rewriter.files.project import open_project
from rewriter.index.arguments import ArgumentFacts
from rewriter.index.facts import ProjectIndex, index_near
from rewriter.settings import Settings

LEVELS, CALLS = 5, 8


def test_each_call_site_is_read_a_few_times_however_many_ways_lead_to_it(tmp_path, monkeypatch):
    callers = (f"def level{n}(x):\n" + f"    level{n - 1}(x)\n" * CALLS for n in range(1, LEVELS + 1))
    (tmp_path / "deep.py").write_text("def level0(x):\n    x += 1\n" + "".join(callers))
    model = index_near(open_project([tmp_path], Settings()), "deep.py")
    read, bindings = [], ArgumentFacts._bindings
    monkeypatch.setattr(ArgumentFacts, "_bindings", lambda *args: read.append(args) or bindings(*args))
    assert not ArgumentFacts(model).computed(model.index.around("deep.py", 2), "x")
    assert 0 < len(read) <= LEVELS * CALLS


@pytest.mark.parametrize(("argument", "is_computed"), [("net.weight.T", True), ("net.weight.inputs", False)])
def test_what_a_hook_stores_on_a_parameter_shows_no_gradient(argument, is_computed):
    text = f"""def norm(x):
    x += 1
def hook(layer, given, result):
    layer.weight.inputs = given[0].detach()
net = nn.Linear(3, 3)
norm({argument})
"""
    model = ProjectIndex({"edit.py": text})
    assert ArgumentFacts(model, is_strict=True).computed(model.index.around("edit.py", 2), "x") is is_computed
