import pytest
import torch

import rewriter


def story(raised):
    rows = (line.split("  ") for line in raised.value.__notes__[0].splitlines() if line.startswith("  "))
    return {row[1]: row[-1].strip() for row in rows}


def test_the_error_names_the_three_lines():
    x = torch.randn(3, requires_grad=True)
    with rewriter.watch(), pytest.raises(RuntimeError, match="modified by an inplace operation") as raised:
        saved = x.tanh()
        harmless = x + 1
        saved[0] = 0
        harmless *= 2
        (saved + harmless).sum().backward()
    assert story(raised) == {
        "saved here": "saved = x.tanh()",
        "changed here": "saved[0] = 0",
        "needed here": "(saved + harmless).sum().backward()",
    }


def test_a_step_is_named_and_a_call_lasts_until_it_is_stopped():
    net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 1))
    optimizer = torch.optim.Adam(net.parameters())
    watching = rewriter.watch()
    score = net(torch.randn(4, 3)).sum()
    score.backward(retain_graph=True)
    optimizer.step()
    with pytest.raises(RuntimeError) as raised:
        score.backward(retain_graph=True)
    watching.stop()
    assert story(raised)["changed here"] == "optimizer.step()"
    assert story(raised)["saved here"].startswith("score = net(")
    with pytest.raises(RuntimeError) as raised:
        score.backward()
    assert not hasattr(raised.value, "__notes__")


def test_no_gradient_changes_not_even_a_silently_wrong_one():
    def gradient():
        torch.manual_seed(0)
        x = torch.randn(8, requires_grad=True)
        y = torch.nn.functional.dropout(x).exp()
        y.data += 1
        return torch.autograd.grad(y.sum(), x)[0]

    with rewriter.watch():
        watched = gradient()
    assert torch.equal(watched, gradient())
