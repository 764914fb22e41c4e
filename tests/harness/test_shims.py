import textwrap

import pytest
import torch

from rewriter.files.project import open_project
from rewriter.harness.shims import axes
from rewriter.protocol.request import Program
from rewriter.sandbox.pool import Pool
from rewriter.settings import Settings

without_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="CUDA is only mapped where there is none")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    root = tmp_path_factory.mktemp("accommodations")
    (root / "script.py").write_text("")
    with Pool(open_project([root], Settings()), Settings()) as pool, pool.borrow() as sandbox:
        program = Program("script", "script.py", accommodate=True)
        yield lambda text: sandbox.run(program, {"script.py": "import torch\n" + textwrap.dedent(text)})


def test_nothing_is_noted_that_was_not_used(run):
    result = run("torch.ones(2).to('cpu').cpu()")
    assert (result.failure, result.notes) == (None, ())


@without_gpu
def test_hard_coded_cuda_trains(run):
    result = run("""
        import io
        torch.cuda.set_device(0)
        model = torch.nn.Linear(2, 2, device="cuda").to(torch.device("cuda:0")).cuda()
        x = torch.cuda.FloatTensor([1, 2]) + torch.ones(2, device=0) + torch.ones(2).type(torch.cuda.FloatTensor)
        model(x.to(device="cuda", dtype=torch.float32)).sum().backward()
        torch.cuda.synchronize()
        file = io.BytesIO()
        torch.save(x, file)
        file.seek(0)
        assert torch.load(file, map_location="cuda:0").tolist() == [3, 4]
    """)
    assert (result.failure, result.notes) == (None, ("CUDA was mapped to the CPU",))


@without_gpu
@pytest.mark.parametrize("transfer", ["y.cuda()", "y.to('cuda')", "y.type('torch.cuda.FloatTensor')", "y.cpu()"])
def test_a_transfer_copies_as_on_a_gpu(run, transfer):
    result = run(f"""
        y = torch.ones(2, device="cuda", requires_grad=True).exp()
        moved = {transfer}
        moved += 1
        y.sum().backward()
    """)
    assert result.failure is None


@without_gpu
def test_a_tensor_on_the_gpu_stays_itself(run):
    assert run("x = torch.ones(2).cuda(); assert x.cuda() is x").failure is None


def test_missing_loggers_are_stubbed_and_progress_bars_iterate(run):
    result = run("""
        import visdom
        from alive_progress import alive_it
        with visdom.Visdom(port=1).session() as board:
            board.line(1)
        assert list(alive_it(range(3))) == [0, 1, 2]
    """)
    assert result.failure is None
    assert "visdom is not installed and was stubbed" in result.notes


def test_a_package_that_computes_is_not_stubbed(run):
    assert "absent_simulator" in run("import absent_simulator").failure.message


def test_code_that_copes_without_a_package_is_left_to(run):
    result = run("""
        import importlib.util
        try:
            import visdom
        except ImportError:
            visdom = None
        assert visdom is None and importlib.util.find_spec("visdom") is None
    """)
    assert (result.failure, result.notes) == (None, ())


def test_axis_patterns():
    x = torch.arange(24.0).reshape(2, 3, 4)
    assert axes.rearrange(x, "b t (h d) -> b h t d", h=2).equal(x.view(2, 3, 2, 2).transpose(1, 2))
    assert axes.rearrange(x, "... d -> d 1 (...)").equal(x.view(6, 4).t()[:, None])
    assert axes.rearrange(x, "... d -> ... (d r)", r=2).equal(x.repeat_interleave(2, -1))
    assert axes.reduce(x, "b t (d 2) -> t d", "sum").equal(x.view(2, 3, 2, 2).sum((0, 3)))
    assert axes.rearrange(x, "b t d -> d t b").data_ptr() == x.data_ptr()
