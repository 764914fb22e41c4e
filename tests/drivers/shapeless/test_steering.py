"""Where a run on stand-ins ends, and which of its guesses count."""

LOOP = """
import torch, depot
net = torch.nn.Linear(5, 5)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
schedule = {schedule}
for x in depot.batches():
    h = torch.sigmoid(net(x))
    if schedule is not None:
        h += 1
    for layer in [net] * {depth}:
        x = layer(x.detach())
    h.sum().backward()  # suspect
    optimizer.step()
"""


def test_what_a_class_has_built_is_not_doubted_to_exist(drive):
    assert not drive(LOOP.format(schedule="depot.Schedule(1)", depth=1)).driver.latent
    assert "is not None" in drive(LOOP.format(schedule="depot.schedule", depth=1)).driver.latent[0].condition


def test_a_run_that_is_too_long_ends_between_two_updates(drive):
    text = LOOP.format(schedule=1, depth="(10 if (turn := turn + 1) < 3 else 10_000)").replace(
        "net = ", "turn = 0\nnet = "
    )
    loop, _ = drive(text).driver.program.payload["stop"]
    assert loop.endswith("depot.batches()")


def test_a_script_may_end_by_raising_system_exit(drive):
    text = (
        LOOP.format(schedule=1, depth=1).replace("depot.batches()", "range(3)").replace("net(x)", "net(x := depot.x())")
    )
    assert drive(f"{text}raise SystemExit(0)\n").run().failure.kind == "autograd"


def test_a_constructor_may_raise_and_define_a_function_that_returns(drive):
    owner = """class Net(torch.nn.Linear):
    def __init__(self, size):
        super().__init__(size, size)
        def half():
            return size // 2
        if size < 0:
            raise ValueError
net = Net(5)"""
    driven = drive(LOOP.format(schedule=1, depth=1).replace("net = torch.nn.Linear(5, 5)", owner))
    assert not any("cannot execute" in note for note in driven.driver.assumptions)
