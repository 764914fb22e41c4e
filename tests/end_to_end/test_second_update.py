"""On stand-ins, faults that need a later update: in one episode, in the next epoch, or with a cache that is hit."""

import pytest

from tests.end_to_end.samples import program

WINDOWS = """
    cell = nn.GRUCell(4, 4)
    optimizer = torch.optim.SGD(cell.parameters(), 0.05)
    for episode in range(10):
        h, loss = torch.zeros(8, 4), 0
        for t, x in enumerate(depot.batches()):
            h = cell(x, h)
            loss = loss + h.square().mean()
            if {test}:
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                loss = 0
"""
ROLLOUTS = """
    cell = nn.GRUCell(4, 4)
    optimizer = torch.optim.SGD(cell.parameters(), 0.05)
    env, done = depot.make(), True
    while True:
        if done:
            h, state = torch.zeros(1, 4), env.reset()
        loss = 0
        for _ in range(depot.steps):
            h = cell(torch.from_numpy(state), h)
            action = torch.distributions.Categorical(logits=h).sample()
            state, reward, done = env.step(action.numpy())
            loss = loss - h.sum() * reward
            if done:
                break
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
"""
CACHE = """
    class Positions(nn.Module):
        def __init__(self):
            super().__init__()
            self.rate, self.tables, self.longest = nn.Parameter(torch.rand(4)), {{}}, 0

        def forward(self, x):
            if {test}:
                self.longest = x.size(1)
                self.tables[{key}] = self.rate.cos()
            return x * self.tables[{key}]

    net = Positions()
    optimizer = torch.optim.SGD(net.parameters(), 0.05)
    for x in depot.batches():
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()
"""
EPOCHS = """
    net = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(net.parameters(), 0.05)
    importance = {{}}
    for task in range(5):
        for x in depot.batches():
            optimizer.zero_grad()
            loss = net(x).sum()
            if task > 0:
                loss = loss + sum((importance[name] * it).sum() for name, it in net.named_parameters())
            loss.backward()
            optimizer.step()
        importance = {{name: (it * it.grad) ** 2 for name, it in net.named_parameters()}}
"""


@pytest.mark.parametrize("test", ["t % 5 == 0", "t % depot.batch == 0", "(t + 1) % depot.window == 0"])
def test_state_that_outlives_a_window_but_not_an_episode(fix, test):
    after, _ = fix(program(WINDOWS, test=test))
    assert "h = h.detach()" in after
    assert fix(after)[0] == after


@pytest.mark.parametrize("test", ["t >= depot.length - 1", "x.is_last", "t == len(depot.batches()) - 1"])
def test_but_no_second_update_is_made_up_where_an_episode_has_one(fix, test):
    before = program(WINDOWS, test=test).replace(
        "        h = cell(", "        if t % 9 == 0:\n            print(t)\n        h = cell("
    )
    assert fix(before)[0] == before


def test_a_rollout_that_ends_before_its_episode(fix):
    after, _ = fix(program(ROLLOUTS))
    assert "h = h.detach()" in after


@pytest.mark.parametrize(
    ("test", "key"),
    [("(x.size(1), x.device) not in self.tables", "x.size(1), x.device"), ("x.size(1) > self.longest", "0")],
)
def test_a_cache_for_batches_of_one_size(fix, test, key):
    after, result = fix(program(CACHE, test=test, key=key))
    assert test not in after
    assert [finding.status for finding in result.findings] == ["fixed"]


def test_a_graph_that_one_epoch_leaves_to_the_next(fix):
    _, result = fix(program(EPOCHS))
    assert [finding.evidence for finding in result.findings] == ["stand-ins"]
    assert result.findings[0].status in ("fixed", "unrepaired")
