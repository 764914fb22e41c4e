"""Holds the operations that only the scan knows against the installed torch."""

import pytest
import torch
import torch.nn.functional as F

from rewriter.tables.operations import RARER_OPERATIONS

SHAPES = {"transpose1d|baddbmm|instance": (3, 3, 3), "2d|attention": (3, 3, 3, 3), "3d": (3, 3, 3, 3, 3)}
CALLS = {
    "logaddexp xlogy cross hypot conv_transpose1d conv_transpose3d": "f(x, y)",
    "addmm baddbmm addcmul addcdiv scaled_dot_product_attention": "f(x, y, y)",
    "logcumsumexp adaptive_max_pool2d": "f(x, 1)",
    "rms_norm": "f(x, (3,))",
    "cholesky": "f(x.copy_(x + 9 * torch.eye(3)))",
}


@pytest.mark.parametrize("name", sorted(RARER_OPERATIONS))
def test_an_operation_saves_what_the_table_says(name):
    call = next((call for names, call in CALLS.items() if name in names.split()), "f(x)")
    shape = next((shape for words, shape in SHAPES.items() if any(map(name.__contains__, words.split("|")))), (3, 3))
    function = next(getattr(space, name) for space in (F, torch.linalg, torch) if hasattr(space, name))

    def is_saved(word):
        values = {letter: 0.1 + 0.8 * torch.rand(shape, requires_grad=True) for letter in "xy"}
        values["output"] = eval(call, {"f": function, "torch": torch}, values)
        loss = values["output"].sum()
        torch.autograd.graph.increment_version(values[word])
        try:
            loss.backward()
        except RuntimeError as error:
            return "inplace operation" in str(error)
        return False

    saves = RARER_OPERATIONS[name]
    assert tuple(map(is_saved, ("x", "y", "output"))) == (saves.first, saves.others, saves.output)
