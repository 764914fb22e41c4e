"""State that outlives an update, where the training loop is a framework's or is not in the project at all."""

import pytest

from tests.end_to_end.samples import program

TRACKER = """
    class Tracker(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = nn.Linear(4, 4)
            self.register_buffer("kept", torch.zeros(4))

        def forward(self, x):
            self.kept = 0.9 * self.kept + self.dense(x)
            return self.kept.tanh()
"""


def test_a_layer_of_a_library(fix):
    after, result = fix(program(TRACKER))
    assert "0.9 * self.kept.detach() +" in after
    assert "as over time steps" in " ".join(result.findings[0].notes)
    assert fix(program(TRACKER), unsafe=False)[0] == program(TRACKER)


def test_but_its_time_steps_stay_joined(fix):
    sequence = """
        class Sequence(nn.Module):
            def __init__(self):
                super().__init__()
                self.cell = Tracker()

            def forward(self, xs):
                return torch.stack([self.cell(x) for x in xs])
    """
    after, _ = fix(program(TRACKER) + program(sequence))
    assert after.count("detach") == 1
    assert "self.cell.kept = self.cell.kept.detach()" in after


def test_a_bank_that_is_filled_in_place_lets_go_of_its_graphs(fix):
    text = program("""
        class Bank(nn.Module):
            def __init__(self):
                super().__init__()
                self.register_buffer("bank", torch.zeros(9, 4))

            def forward(self, features, index):
                logits = features @ self.bank.t().clone()
                self.bank[index] = features
                return logits.logsumexp(1)
    """)
    after, result = fix(text)
    assert "self.bank = self.bank.detach()" in after
    assert result.findings[0].related[0].code == "self.bank[index] = features"


LIGHTNING = """
    class Language(depot.LightningModule):
        def __init__(self):
            super().__init__()
            self.rnn, self.state = nn.LSTM(4, 4), None

        def training_step(self, batch, batch_idx):
            out, self.state = self.rnn(batch, self.state)
            return out.square().mean()

        def {hook}(self, *args):
            self.state = [part.detach() for part in self.state]
"""


def test_a_lightning_module_whose_state_starts_as_none(fix):
    after, _ = fix(program(LIGHTNING, hook="on_train_end"))
    assert "is not None:\n            self.state = tuple(t.detach() for t in self.state)" in after


def test_but_not_one_whose_hook_detaches_it(fix):
    assert not fix(program(LIGHTNING, hook="on_train_batch_end"))[1].findings


def test_an_engine_that_holds_the_state(fix):
    text = program("""
        rnn = nn.GRU(4, 4)
        optimizer = torch.optim.SGD(rnn.parameters(), 0.1)

        def update(engine, batch):
            out, engine.state.hidden = rnn(batch, engine.state.hidden)
            optimizer.zero_grad(); out.sum().backward(); optimizer.step()

        trainer = depot.Engine(update)
        trainer.state.hidden = torch.zeros(1, 4)
    """)
    assert "engine.state.hidden = engine.state.hidden.detach()" in fix(text)[0]


def test_a_model_that_deepspeed_steps(fix):
    loop = """
        import deepspeed
        net = Tracker()
        engine, *_ = deepspeed.initialize(model=net, model_parameters=net.parameters())
        for x in depot.batches():
            engine.backward(engine(x).sum())
            engine.step()
    """
    after, _ = fix(program(TRACKER) + program(loop))
    assert "\n    net.kept = net.kept.detach()" in after
    assert "retain_graph" not in after


CARRIED = """
    import weakref

    class Settings:
        def __init__(self, **given):
            self.entries = {{}}
            for key, value in given.items():
                self.entries[key] = value

    class Cell(nn.Module):
        def __init__(self):
            super().__init__()
            self.mix, self.v = nn.Linear(4, 4), 0

        def forward(self, x):
            self.v = self.mix(x + self.v).tanh()
            return self.v

        def reset(self):
            self.v = 0

    KNOWN = weakref.WeakKeyDictionary()
    settings = Settings({many}, keeps={keeps})
    net = nn.Sequential(Cell())
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for x in depot.batches():
        optimizer.zero_grad()
        net(x).sum().backward()
        optimizer.step()
        if "keeps" not in settings.entries or settings.entries["keeps"]:
            continue
        for cell in KNOWN.setdefault(net, [weakref.ref(net[0])]):
            cell().reset()
"""


@pytest.mark.parametrize("keeps", [False, True])
def test_a_reset_behind_weak_references_and_the_last_of_many_settings(fix, keeps):
    text = program(CARRIED, many=", ".join(f"unused{n}=0" for n in range(30)), keeps=keeps)
    assert ("detach()" in fix(text)[0]) == keeps
