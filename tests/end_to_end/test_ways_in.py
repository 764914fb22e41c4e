"""How a run on stand-ins gets to a fault, and which scripts need no run."""

import pytest

from tests.end_to_end.samples import program

BY_NAME = """
    class Scorer(nn.Module):
        def __init__(self, kind):
            super().__init__()
            self.kind, self.table = kind, nn.Embedding(9, depot.width())

        def forward(self, rows):
            scores = {{"shift": self.shift, "turn": self.turn}}
            if self.kind in scores:
                return scores[self.kind](self.table(rows))
            raise ValueError(self.kind)

        def shift(self, h):
            return h + 1

        def turn(self, h):
            phase = depot.scale(h) / 3
            real = torch.cos(phase)
            return real + torch.{sine}(phase)

    net = Scorer(depot.options().kind)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for rows in depot.batches():
        optimizer.zero_grad()
        net(rows).sum().backward()
        optimizer.step()
"""


def test_a_method_that_an_option_selects_from_a_table(fix):
    assert fix(program(BY_NAME, sine="sin_"))[0] == program(BY_NAME, sine="sin")


JUDGED = """
    import numpy as np

    def quality(made):
        scores = np.array(depot.rate(made.detach().numpy()))
        if -1 in scores:
            return None
        return torch.FloatTensor(scores)

    def judges_loss(made):
        wanted = quality(made)
        if wanted is None:
            return None
        return (judge(made) - wanted).square().mean()

    maker, judge = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), nn.Linear(4, 1)
    makes, judges = torch.optim.SGD(maker.parameters(), 0.1), torch.optim.SGD(judge.parameters(), 0.1)
    for x in depot.batches():
        made = maker(x)
        makes.zero_grad()
        judge(made).mean().backward()
        makes.step()
        loss = judges_loss(made)
        if loss is not None:
            judges.zero_grad()
            loss.backward()
            judges.step()
"""


def test_data_seldom_holds_the_number_that_marks_a_failure(fix):
    assert "loss = judges_loss(made.detach())" in fix(program(JUDGED))[0]


def test_both_of_two_models_that_are_used_alike(fix):
    text = program("""
        from transformers import AutoModel, AutoModelForCausalLM

        model, reference = AutoModel.from_pretrained("a"), AutoModelForCausalLM.from_pretrained("b")
        table = model.get_input_embeddings()(torch.arange(9))
        other = reference.get_input_embeddings()(torch.arange(9))
        mix = torch.zeros(3, 9, requires_grad=True)
        optimizer = torch.optim.Adam([mix])
        for _ in range(10):
            optimizer.zero_grad()
            (model(mix @ table).logits.sum() + reference(mix @ other).logits.sum()).backward()
            optimizer.step()
    """)
    assert fix(text)[0].count("(torch.arange(9)).detach()") == 2


TRAINS = """import torch
{first}
net = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for x in torch.randn(3, 2, 4):
    h = net(x).tanh()
    h += 1
    h.sum().backward()
    optimizer.step()
{last}
"""


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("import wandb", ""),
        ("", "import absent"),
        ("try:\n    import absent\nexcept ImportError:\n    pass", ""),
        ("import sys\nsys.modules['absent'] = sys\nimport absent", ""),
        ("import preparing\nimport absent", ""),
    ],
)
def test_only_a_script_that_would_stop_at_a_missing_package_is_not_run(fix, first, last):
    stopped = {f"job{n}": "import absent.part\nabsent.loss().backward()\nabsent.train()\n" for n in range(4)}
    preparing = "import sys\nsys.modules['absent'] = sys\n"
    _, result = fix(TRAINS.format(first=first, last=last), preparing=preparing, **stopped)
    assert [finding.evidence for finding in result.findings] == ["stand-ins" if last else "program"]
    spared = [it.path for it in result.skipped if "it imports `absent`, which is not installed" in it.reason]
    assert spared == [f"{name}.py" for name in stopped]


def test_a_pretrained_model_that_a_module_keeps_and_only_hands_on(fix):
    text = program("""
        from transformers import AutoModel

        def encode(encoder, tokens):
            return encoder(tokens).last_hidden_state

        class Ranker(nn.Module):
            def __init__(self):
                super().__init__()
                self.body = AutoModel.from_pretrained("some/name")
                self.register_buffer("earlier", torch.randn(4, 4))

            def forward(self, tokens):
                h = encode(self.body, tokens)
                scores = h.mm(self.earlier.t())
                self.earlier[:2] = h.detach()
                return scores

        net = Ranker()
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for tokens in depot.batches():
            optimizer.zero_grad()
            net(tokens).sum().backward()
            optimizer.step()
    """)
    assert "self.earlier.t().clone()" in fix(text, unsafe=False)[0]


def test_a_write_that_a_plain_class_makes_once_a_warm_up_is_over(fix):
    text = program("""
        class Memory:
            def __init__(self):
                self.rows = torch.zeros(8, 4)

            def push(self, rows):
                self.rows[:2] = rows

        def contrast(h, others):
            return (h @ others.t()).mean()

        net, memory, losses = nn.Linear(4, 4), Memory(), {{"contrast": contrast}}
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for step, x in enumerate(depot.batches()):
            h = net(x)
            loss = h.square().mean()
            if step > 5000:
                loss = loss + losses[depot.options().loss](h, memory.rows)
                memory.push(h.detach())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
    """)
    assert "(h, memory.rows.clone())" in fix(text)[0]


PROBE = """
import torch

class Evaluator:
    def __call__(self, features, labels):
        return self.evaluate(features, labels)

class LinearProbe(Evaluator):
    def evaluate(self, features, labels):
        head = torch.nn.Linear(4, 2)
        optimizer = torch.optim.SGD(head.parameters(), 0.1)
        for _ in range(50):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(head(features), labels).backward()
            optimizer.step()

PROBES = {"linear": LinearProbe}
"""


@pytest.mark.parametrize("built", ["LinearProbe()", "PROBES[depot.options().probe]()"])
def test_a_call_that_a_class_inherits(fix, built):
    text = """
        from probing import PROBES, LinearProbe

        encoder = nn.Sequential(nn.Linear(4, 4), nn.Tanh())
        x, y = depot.everything()
        features = encoder(x){cut}
        {built}(features, y)
    """
    assert fix(program(text, built=built, cut=""), probing=PROBE)[0] == program(text, built=built, cut=".detach()")


def test_a_backward_that_only_a_yacs_file_turns_on(fix):
    text = """
        from yacs.config import CfgNode

        cfg = CfgNode()
        cfg.SOLVER = CfgNode()
        cfg.SOLVER.KIND = "plain"
        cfg.merge_from_file(depot.options().path)

        def plain(x):
            net(x).sum().backward()

        def gated(x):
            h = torch.sigmoid(depot.spread(net(x)))
            for part in [h]:
                {shift}
            part.sum().backward()

        net = nn.Linear(4, 4)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for x in depot.batches():
            optimizer.zero_grad()
            if cfg.SOLVER.KIND == "gated":
                gated(x)
            else:
                plain(x)
            optimizer.step()
    """
    [finding] = fix(program(text, shift="part += 1"))[1].findings
    assert finding.status == "fixed"
    assert "options need not have their defaults" in " ".join(finding.notes).lower()


def test_a_mask_that_an_assignment_saved(fix):
    text = program("""
        net = nn.Linear(4, 4)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for x in depot.batches():
            seen, total = torch.zeros(2, 4, dtype=torch.bool), 0
            for step in range(3):
                scores = net(x)
                scores[seen] = -9.0
                seen[:, step] = True
                total = total + scores.logsumexp(1).sum()
            optimizer.zero_grad()
            total.backward()
            optimizer.step()
    """)
    assert "scores[seen.clone()] = -9.0" in fix(text)[0]


def test_a_table_that_a_pretrained_model_gives_on_request(fix):
    text = program("""
        from transformers import CLIPTextModel

        encoder = CLIPTextModel.from_pretrained("a")
        original = encoder.get_input_embeddings().weight.data.clone()
        optimizer = torch.optim.SGD(encoder.get_input_embeddings().parameters(), 0.1)
        for tokens in depot.batches():
            encoder(tokens)[0].sum().backward()
            optimizer.step()
            optimizer.zero_grad()
            encoder.get_input_embeddings().weight[:5] = original[:5]
    """)
    assert "with torch.no_grad():\n        encoder.get_input_embeddings().weight[:5] =" in fix(text)[0]


def test_settings_under_which_the_suspect_cannot_run_are_no_evidence(fix):
    text = program("""
        import argparse

        parser = argparse.ArgumentParser()
        parser.add_argument("--size", type=int, default=4)
        parser.add_argument("--part", type=int, default=4)
        args = parser.parse_args()
        cell = nn.GRUCell(4, 4)
        optimizer = torch.optim.SGD(cell.parameters(), 0.1)
        states = [torch.zeros(4, 4) for _ in range(args.size // args.part)]
        for x in depot.batches():
            optimizer.zero_grad()
            start, number = 0, 0
            while start < args.size:
                _, states[number] = None, cell(x[start:], states[number])
                states[number].sum().backward()
                start, number = start + args.part, number + 1
            optimizer.step()
    """)
    assert "states = [t.detach() for t in states]" in fix(text)[0]


def test_noise_that_a_second_forward_draws_again_once_an_agent_learns(fix):
    text = program("""
        class Noisy(nn.Module):
            def __init__(self):
                super().__init__()
                self.spread = nn.Parameter(torch.ones(4))
                self.register_buffer("noise", torch.zeros(4))

            def draw(self):
                self.noise.copy_(torch.randn(4))

            def forward(self, x):
                self.draw()
                return x + self.spread.mul(self.noise)

        class Agent:
            def __init__(self):
                self.net = nn.Sequential(nn.Linear(4, 4), Noisy())
                self.optimizer = torch.optim.SGD(self.net.parameters(), 0.1)

            def learn(self, state, following):
                value = self.net(state)
                with torch.no_grad():
                    target = self.net(following)
                self.optimizer.zero_grad()
                (value - target).square().mean().backward()
                self.optimizer.step()

        agent, seen = Agent(), []
        for state in depot.states():
            seen.append(agent.net(state).detach())
            if len(seen) > 500:
                agent.learn(seen[0], seen[-1])
    """)
    assert "self.spread.mul(self.noise.clone())" in fix(text)[0]


def test_a_mask_on_a_weight_that_only_an_option_brings(fix):
    text = program("""
        class Causal(nn.Module):
            def __init__(self, padding="same"):
                super().__init__()
                self.conv, self.causal = nn.Conv1d(4, 4, 3, padding=1), 0
                if padding == "causal":
                    self.causal = 2

            def forward(self, x):
                if self.causal > 0:
                    self.conv.weight[:, :, self.causal :].zero_()
                return self.conv(x)

        class Stack(nn.Module):
            def __init__(self):
                super().__init__()
                self.layer = Causal(depot.padding())

            def forward(self, x):
                if depot.is_mirrored(x):
                    return self.layer(x.flip(2))
                return self.layer(x)
    """)
    assert "with torch.no_grad():" in fix(text)[0]
