"""Faults in code that cannot be run as it is, each beside a look-alike that must not get the same repair."""

import textwrap

import pytest

from tests.end_to_end.samples import program

ADAPTER = """
    class TokenEmbedding(nn.Module):
        def __init__(self, base, name):
            super().__init__()
            self.base = base
            self.offsets = nn.ParameterDict({{name: nn.Parameter(torch.zeros(9, 4))}})
            self.active = [name] if isinstance(name, str) else name

        def forward(self, ids):
            out = self.base(ids)
            {alias}
            if self.active:
                for name in self.active:
                    out += self.offsets[name][ids]
                out = out.float()
            return {result}
"""


def test_a_leaf_that_a_hook_may_make_is_copied_only_when_it_is_one(fix):
    text = program(ADAPTER, alias="", result="out")
    assert "if out.is_leaf and out.requires_grad:\n                    out = out.clone()" in fix(text)[0]
    after, result = fix(text, unsafe=False)
    assert after == text
    assert "a hook makes the output of `base` a leaf" in result.findings[0].notes[0]


def test_but_not_if_another_name_reads_the_write(fix):
    text = program(ADAPTER, alias="same = out", result="same")
    assert "out = out.clone" not in fix(text)[0]


PRUNING = """
    class Coder(nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = nn.Linear(4, 4)

        def forward(self, x):
            return self.dense(x)

    model = Coder().eval()
    {freeze}
    for unit in depot.ranked_units():
        model.dense.weight[:, unit] = 0
        print(depot.score(model))
"""


def test_a_script_that_only_writes_to_weights(fix):
    after, result = fix(program(PRUNING, freeze=""), unsafe=False)
    assert "with torch.no_grad():\n        model.dense.weight[:, unit] = 0" in after
    assert "nothing is trained here" in " ".join(result.findings[0].notes)


def test_but_not_if_they_are_frozen(fix):
    text = program(PRUNING, freeze="model.requires_grad_(False)")
    assert fix(text)[0] == text


def test_an_object_that_is_called_far_from_where_it_is_built(fix):
    text = program("""
        class Masker:
            def __call__(self, weights):
                weights[:, 0] = 0

        class Attend:
            def __init__(self, masker):
                self.masker = masker

            def __call__(self, layer, x, values):
                weights = layer.softmax_scores(x)
                self.masker(weights)
                return weights @ values

        def install(model):
            masker = Masker()
            model.set_processor(Attend(masker))
    """)
    assert "layer.softmax_scores(x).clone()" in fix(text)[0]
    assert fix(text, unsafe=False)[0] == text
    # For all that the source shows, the method may give back `x`, and the write would then have to reach it.
    text = text.replace("@ values", "@ x")
    after, result = fix(text)
    assert after == text
    assert "may give back its input" in str(result.findings[0])


GAN = """
    def clip(optimizer, limit):
        for group in optimizer.param_groups:
            for p in group["params"]:
                p.grad.clamp_(-limit, limit)

    LIMIT = None
    maker, judge = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), nn.Linear(4, 1)
    making, judging = torch.optim.SGD(maker.parameters(), 0.1), torch.optim.SGD(judge.parameters(), 0.1)
    for x in depot.batches():
        fake = depot.augment(maker(x))
        making.zero_grad()
        judge(fake).mean().backward(retain_graph=True)
        making.step()
        judging.zero_grad()
        (judge(x) - judge(fake)).mean().backward()
        if LIMIT is not None:
            clip({clipped}, LIMIT)
        judging.step()
"""


def test_clipping_that_did_not_run_needs_only_its_own_optimizers_gradients(fix):
    assert "judge(fake.detach())" in fix(program(GAN, clipped="judging"))[0]
    assert "detach" not in fix(program(GAN, clipped="making"))[0]


TWO_LOSSES = """
    class Model:
        def __init__(self):
            self.coder, self.maker = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), nn.Linear(4, 4)
            self.coding = torch.optim.SGD(self.coder.parameters(), 0.1)
            self.making = torch.optim.SGD(self.maker.parameters(), 0.1)

        def update(self, first, second, step):
            self.coding.zero_grad()
            self.making.zero_grad()
            first.backward(retain_graph=True)
            self.coding.step()
            if step >= 0:
                self.coder.requires_grad_(False)
                second.backward()
                self.coder.requires_grad_(True)
                {late}
            self.making.step()

    def encode(x):
        return model.coder(model.maker(depot.augment(x)))

    model = Model()
    for step, x in enumerate(depot.batches()):
        code = encode(x)
        model.update(code.mean(), code.square().mean(), step)
"""


def test_a_step_waits_for_a_branch_only_if_all_of_that_has_run(fix):
    assert "self.coding.step()\n        self.making.step()" in fix(program(TWO_LOSSES, late="pass"))[0]
    text = program(TWO_LOSSES, late="if step == 9999: depot.save(self.coder.state_dict())")
    assert fix(text)[0] == text


CENTRE = """
    net, other = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 2)), nn.Linear(4, 2)
    optimizer = torch.optim.SGD([*net.parameters(), *other.parameters()], 0.1)

    def find_centre():
        return {centre}

    centre = find_centre()
    for x in depot.batches():
        optimizer.zero_grad()
        (net(x) - centre).square().mean().backward()
        optimizer.step()
"""


def test_a_target_that_the_network_gave_once_is_detached_if_the_user_agrees(fix):
    text = program(CENTRE, centre="net(torch.randn(64, 4)).mean(0)")
    after, result = fix(text)
    assert "centre = find_centre().detach()" in after
    assert result.findings[0].relation == "constant"
    assert fix(text, unsafe=False)[0] == text


@pytest.mark.parametrize("centre", ["other(torch.randn(64, 4)).mean(0)", "net[2].bias.tanh() * torch.rand(2)"])
def test_but_not_what_trains_a_network_or_is_derived_from_weights(fix, centre):
    assert "detach" not in fix(program(CENTRE, centre=centre))[0]


def test_first_order_meta_learning(fix):
    text = program("""
        import copy
        class Net(nn.Module):
            def __init__(self):
                super().__init__()
                self.gain, self.body = nn.Parameter(torch.ones(4)), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))

            def forward(self, x):
                return self.body(x * self.gain).square().mean()

        net = Net()
        inner, outer = torch.optim.SGD(net.parameters(), 0.1), torch.optim.SGD(net.parameters(), 0.01)
        for tasks in depot.batches():
            start, total = copy.deepcopy(net.state_dict()), 0
            for support, query in tasks:
                inner.zero_grad()
                net(support).backward()
                inner.step()
                total += net(query)
                net.load_state_dict(start)
            outer.zero_grad()
            total.backward()
            outer.step()
    """)
    assert "total += with_gradients_taken(net(query))" in fix(text)[0]


def test_a_script_of_todays_kind(fix):
    text = "from __future__ import annotations\n" + program("""
        import dataclasses, hydra

        @dataclasses.dataclass
        class Sizes:
            width: int = 4

        def depth(node):
            return 0 if node.key > depot.limit() else 1 + depth(node.left)

        class Tagger(depot.PreTrainedModel):
            def __init__(self, config):
                super().__init__(config)
                self.body = nn.Sequential(nn.Linear(Sizes().width, 4), nn.BatchNorm1d(4), nn.Linear(4, 4))

            def forward(self, x, state):
                return self.body(x + state)

        @hydra.main(config_name="base")
        def main(cfg):
            model = nn.SyncBatchNorm.convert_sync_batchnorm(Tagger.from_pretrained(cfg.name))
            optimizer, state = torch.optim.SGD(model.parameters(), 0.1), torch.zeros(4)
            for x in depot.batches():
                state = model(x, state)
                (state.mean() * depth(x)).backward()
                optimizer.step()

        if __name__ == "__main__":
            main()
    """)
    after, result = fix(text)
    assert "state = state.detach()" in after
    assert result.findings[0].proof.parameters == 6
    assert result.findings[0].proof.ran.startswith("train.py")


def test_each_caller_gets_the_repair_that_the_callee_cannot_have(fix):
    caller = """
        class {name}(nn.Module):
            def __init__(self):
                super().__init__()
                self.first, self.shift, self.seen = nn.Linear(4, 4), Shift(), {{}}

            def forward(self, x):
                self.seen["h"] = h = torch.{activation}(self.first(x))
                return self.shift(h)
    """
    text = program("""
        class Shift(nn.Module):
            def forward(self, x):
                x.add_(1)
                return x
    """)
    text += program(caller, name="Soft", activation="sigmoid") + program(caller, name="Hard", activation="relu")
    assert fix(text)[0].count("(self.first(x)).clone()") == 2


def test_a_script_that_cannot_run_may_pass_other_options_than_one_that_can(fix):
    text = textwrap.dedent("""
        import torch
        from torch import nn

        def train(rate):
            net = nn.Sequential(nn.Linear(4, 4), nn.ReLU(), nn.Dropout(rate, inplace=True), nn.Linear(4, 1))
            optimizer = torch.optim.SGD(net.parameters(), 0.1)
            for x in torch.randn(3, 2, 4):
                net(x).sum().backward()
                optimizer.step()
    """)
    scripts = {
        "toy": "from train import train\nif __name__ == '__main__':\n    train(0.0)\n",
        "full": "import depot\nfrom train import train\nif __name__ == '__main__':\n    train(0.3)\n",
    }
    assert "inplace" not in fix(text, **scripts)[0]
    assert fix(text, unsafe=False, **scripts)[0] == text
    assert fix(text, toy=scripts["toy"])[0] == text


def test_an_index_whose_text_differs_from_run_to_run(fix):
    text = program("""
        net = nn.Linear(4, 4)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for x, actions in depot.batches():
            scores = net(x).sigmoid()
            scores *= 2
            scores[range(depot.size), actions].sum().backward()
            optimizer.step()
    """)
    assert "scores = scores * 2" in fix(text)[0]


def test_a_framework_sets_up_the_trainer_and_feeds_it_a_record(fix):
    text = program("""
        class Trainer(depot.Base):
            def build(self):
                self.net = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4))
                self.optimizer = torch.optim.SGD(self.net.parameters(), 0.1)

            def learn(self, x, y):
                h = self.net(x).sigmoid()
                h *= 2
                (h - y).sum().backward()
                self.optimizer.step()

            def update(self, batch):
                self.learn(**{{key: value.cuda() for key, value in batch.items()}})
    """)
    after, result = fix(text)
    assert "h = h * 2" in after
    assert "Trainer.update" in result.findings[0].proof.ran
    assert result.findings[0].proof.parameters == 4


def test_layers_that_a_loop_takes_side_by_side(fix):
    text = program("""
        class Stack(nn.Module):
            def __init__(self):
                super().__init__()
                self.blocks = nn.ModuleList([nn.Sequential(nn.ReLU(inplace=True), nn.Linear(4, 4)) for _ in range(2)])
                self.skips = nn.ModuleList([nn.Linear(4, 4) for _ in range(2)])

            def forward(self, x):
                for block, skip in zip(self.blocks, self.skips):
                    x = skip(x) + block(x)
                return x
    """)
    assert "skip(x.clone()) + block(x)" in fix(text)[0]


def test_a_trainers_loss_is_given_a_model_that_trains(fix):
    text = program("""
        class Tuner(depot.Trainer):
            def compute_loss(self, model, inputs):
                odds = model(input_ids=inputs["ids"]).logits.sigmoid()
                return torch.log_(odds).mean()
    """)
    assert "torch.log(odds)" in fix(text, unsafe=False)[0]


def test_a_write_to_one_piece_leaves_the_others_alone(fix):
    text = program("""
        net = nn.Linear(4, 4)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for x in depot.batches():
            mean, spread = net(x).chunk(2)
            spread = spread.tanh_()
            (mean * spread).sum().backward()
            optimizer.step()
    """)
    assert "spread = spread.tanh()" in fix(text)[0]


@pytest.mark.parametrize(
    ("setup", "repair"),
    [
        ("clip_model = depot.load()\ntarget = clip_model.encode_image(torch.ones(4)).sin()", ".detach()"),
        ("bert = depot.load()\nbert.words.weight[0, :] = torch.zeros(4)\ntarget = 0", "with torch.no_grad():"),
    ],
)
def test_a_pretrained_network_may_not_be_frozen(fix, setup, repair):
    loop = """
        net = nn.Linear(4, 4)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for x in depot.batches():
            (net(x) - target).square().mean().backward()
            optimizer.step()
    """
    text = program(setup) + textwrap.dedent(loop)
    assert repair in fix(text)[0]
    assert fix(text, unsafe=False)[0] == text


def test_an_embedding_that_renormalises_its_weight(fix):
    text = program("""
        items, mix = nn.Embedding(9, 4, max_norm=1.0), nn.Linear(4, 4)
        optimizer = torch.optim.SGD([*items.parameters(), *mix.parameters()], 0.1)
        for x, index in depot.batches():
            scores = mix(x) @ items.weight.t()
            (scores + items(index)).sum().backward()
            optimizer.step()
    """)
    assert "items.weight.t().clone()" in fix(text)[0]


FREEZING = """
    def train(net, is_on=False):
        for p in net.parameters():
            p.requires_grad = is_on

    maker, judge = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), nn.Linear(4, 1)
    making, judging = torch.optim.SGD(maker.parameters(), 0.1), torch.optim.SGD(judge.parameters(), 0.1)
    for step, x in enumerate(depot.batches()):
        fake = maker(x)
        train(judge)
        making.zero_grad()
        judge(fake).mean().backward(retain_graph=True)
        making.step()
        train(judge, {flag})
        judging.zero_grad()
        (judge(x) - judge(fake)).square().mean().backward()
        judging.step()
"""


def test_a_helper_that_freezes_is_followed_to_its_callers(fix):
    assert "judge(fake.detach())" in fix(program(FREEZING, flag="True"))[0]
    assert "detach" not in fix(program(FREEZING, flag="step < 5000"))[0]


def test_a_write_that_cannot_promote_gets_no_cast(fix):
    text = program("""
        class Picker(nn.Module):
            def __init__(self):
                super().__init__()
                self.score = nn.Linear(4, 4)

            def forward(self, x):
                taken = torch.zeros_like(x, dtype=torch.bool)
                scores = self.score(x).masked_fill(taken, -9.0)
                taken.scatter_(-1, scores.argmax(-1, keepdim=True), True)
                return scores.masked_fill(taken, 0.0)
    """)
    assert "taken = taken.scatter(-1, scores.argmax(-1, keepdim=True), True)\n" in fix(text)[0]


def test_functions_that_call_one_another_without_end_are_given_up(fix):
    text = program("""
        def copy(spec):
            return [build(spec), build(spec)]

        def build(spec):
            return copy(spec) if spec.is_shared else None

        net = nn.Linear(4, 4)
        build(depot.spec())
        for x in depot.batches():
            h = net(x).sigmoid()
            h *= 2
            h.sum().backward()
    """)
    assert "call one another without end" in fix(text)[1].findings[0].reason


def test_images_that_are_written_into_the_output_of_an_inherited_embedding(fix):
    text = program("""
        class Captioner(depot.Language):
            def __init__(self, config):
                super().__init__(config)
                self.projector = nn.Linear(4, 4)

            def forward(self, ids, images):
                embedded = self.model.embed_tokens(ids)
                embedded[ids == 7] = self.projector(images)
                return self.model(inputs_embeds=embedded)
    """)
    assert ".clone()" in fix(text)[0]
    assert fix(text, unsafe=False)[0] == text


@pytest.mark.parametrize(("saved", "is_repaired"), [("x", True), ("x.abs() < 1", False)])
def test_what_a_custom_function_saves(fix, saved, is_repaired):
    text = program(
        """
        class Sign(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward({saved})
                return x.sign()

            @staticmethod
            def backward(ctx, gradient):
                return gradient * ctx.saved_tensors[0]

        class Block(nn.Module):
            def __init__(self):
                super().__init__()
                self.dense = nn.Linear(4, 4)

            def forward(self, x):
                h = self.dense(x)
                h += Sign.apply(h)
                return h
        """,
        saved=saved,
    )
    assert (fix(text)[0] != text) == is_repaired


def test_an_advantage_that_serves_several_updates(fix):
    text = program("""
        actor, critic = nn.Linear(4, 1), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
        optimizer = torch.optim.SGD([*actor.parameters(), *critic.parameters()], 0.1)
        for states, returns in depot.rollouts():
            values = []
            for state in states:
                depot.env.step(state)
                values.append(critic(state))
            advantage = returns - torch.stack(values)
            for epoch in range(4):
                optimizer.zero_grad()
                (actor(states) * advantage + (critic(states) - returns).square()).mean().backward()
                optimizer.step()
    """)
    assert "advantage = (returns - torch.stack(values)).detach()" in fix(text)[0]
    assert fix(text, unsafe=False)[0] == text


@pytest.mark.parametrize("model", ["Centred()", "depot.prepare_model(Centred())"])
def test_a_forward_that_goes_on_from_that_of_an_unknown_base(fix, model):
    text = program(
        """
        class Centred(depot.Backbone):
            def forward(self, x):
                p = super().forward(x).sigmoid()
                p -= 0.5
                return p

        net = {model}
        for x in depot.batches():
            net(x).square().sum().backward()
        """,
        model=model,
    )
    after, result = fix(text)
    assert "p = p - 0.5" in after
    assert result.findings[0].proof.ran.startswith("train.py")


def test_a_dict_of_losses_with_an_optimizer_each(fix):
    text = program("""
        actor, critic = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
        optimizers = {{"q": torch.optim.SGD(critic.parameters(), 0.1), "pi": torch.optim.SGD(actor.parameters(), 0.1)}}

        def update(losses):
            for name, loss in losses.items():
                optimizers[name].zero_grad()
                loss.backward()
                optimizers[name].step()

        def losses_of(x):
            return {{"q": critic(x).square().mean(), "pi": critic(actor(x)).mean()}}

        for x in depot.batches():
            update(losses_of(x))
    """)
    assert "for name, loss in losses.items():\n        optimizers[name].step()" in fix(text)[0]


def test_a_layer_from_a_factory_is_run_by_the_class_that_holds_it(fix):
    text = """import torch, depot
from torch import nn

class Body(nn.Linear):
    def forward(self, x):
        size = super().forward(x).norm(dim=1)
        return x / size, size

class Head(nn.Linear):
    def forward(self, x, sizes):
        return super().forward(x) * torch.clip_(sizes, max=9)

def body(): return Body(4, 4)
def head(): return Head(4, 4)

class Task(depot.Task):
    def __init__(self, **options):
        super().__init__()
        self.body, self.head = body(), head()

    def training_step(self, batch, index):
        return self.head(*self.body(batch)).sum()
"""
    after, result = fix(text)
    assert ".clone()" in after
    assert [finding.status for finding in result.findings] == ["fixed"]


TWO_PLAYERS = """import torch, depot
from torch import nn
maker, judge = (nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3)) for _ in range(2))
making, judging = torch.optim.SGD(maker.parameters(), 0.1), torch.optim.SGD(judge.parameters(), 0.1)
helper = {helper}
def losses(x):
    fake = maker(x + torch.rand(3))
    return fake, judge(fake).sum(), judge(fake.detach()).pow(2).sum()
for x in depot.batches():
    fake, fooling, telling = losses(x)
    judging.zero_grad()
    making.zero_grad()
    {updates}
"""


@pytest.mark.parametrize(("between", "is_repaired"), [("pass", True), ("helper.update()", False)])
def test_a_step_is_not_delayed_past_its_scalers_update(fix, between, is_repaired):
    lines = [
        *("helper.scale(telling).backward()", "helper.step(judging)", between),
        *("helper.scale(fooling).backward()", "helper.step(making)", "helper.update()"),
    ]
    text = TWO_PLAYERS.format(helper="torch.amp.GradScaler()", updates="\n    ".join(lines))
    after, result = fix(text)
    assert ("inputs=" in after) is is_repaired
    assert is_repaired or "the scaler's `update`" in result.findings[0].reason


@pytest.mark.parametrize(("package", "is_known"), [("accelerate", True), ("depot", False)])
def test_only_a_known_frameworks_backward_is_given_a_keyword(fix, package, is_known):
    lines = ["helper.backward(fake.sum())", "helper.backward(fooling)", "making.step()"]
    text = TWO_PLAYERS.format(helper=f"__import__('{package}').Accelerator()", updates="\n    ".join(lines))
    after, result = fix(text)
    assert ("retain_graph=True" in after) is is_known
    assert result.findings


def test_a_class_is_followed_under_the_name_that_it_is_imported_as(fix):
    text = """import copy, torch, depot
from helpers import Stepper as Update
net = torch.nn.Linear(3, 3)
optimizer, update = torch.optim.SGD(net.parameters(), 0.1), Update()
if depot.options().kind == "plain":
    average = copy.deepcopy(list(net.parameters()))
for x in depot.batches():
    update(net(x).sum(), optimizer)
    for slow, fast in zip(average, net.parameters()):
        slow.lerp_(fast, 0.1)
"""
    helpers = (
        "class Stepper:\n    def __call__(self, loss, optimizer):\n        loss.backward()\n        optimizer.step()\n"
    )
    assert "no_grad" in fix(text, helpers=helpers)[0]


def test_an_option_is_given_if_its_default_leaves_a_variable_unset(fix):
    text = """import argparse, torch, depot
def main(args):
    if args.base == "small":
        net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3))
    probe = torch.nn.Linear(3, 1)
    fitting, probing = torch.optim.SGD(net.parameters(), 0.1), torch.optim.SGD(probe.parameters(), 0.1)
    for x in depot.batches():
        fitting.zero_grad()
        code = net(x)
        code.sum().backward()
        fitting.step()
        probing.zero_grad()
        probe(code).sum().backward()
        probing.step()
parser = argparse.ArgumentParser()
parser.add_argument("--base")
main(parser.parse_args())
"""
    assert "probe(code.detach())" in fix(text)[0]


def test_minibatches_of_one_forward_keep_their_steps(fix):
    text = program("""
        encoder, head = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 8)), nn.Linear(8, 1)
        optimizer = torch.optim.SGD([*encoder.parameters(), *head.parameters()], 0.1)
        nodes = depot.nodes()
        for epoch in range(4):
            h = encoder(nodes)
            for rows in depot.batches():
                optimizer.zero_grad()
                head(h[rows]).square().mean().backward(retain_graph=True)
                optimizer.step()
    """)
    assert [(f.rule, f.status) for f in fix(text)[1].findings] == [("recompute-forward", "fixed")]


def test_an_entry_under_an_unknown_key_is_no_write_to_a_tensor(fix):
    text = program("""
        class Energy(nn.Module):
            def __init__(self, key):
                super().__init__()
                self.key, self.head = key, nn.Linear(4, 1)

            def forward(self, inputs):
                inputs[self.key] = self.head(inputs["distance"].norm(dim=1) * inputs["charge"])
                return inputs
    """)
    assert fix(text)[0] == text


def test_a_period_within_a_warm_up(fix):
    text = program("""
        options = depot.options()
        net = nn.Linear(4, 4)
        optimizer = torch.optim.SGD(net.parameters(), 0.1)
        for step in range(options.steps):
            if step > options.warm_up:
                if step % options.period == 0:
                    h = net(depot.sample()).tanh()
                    h *= 2
                    optimizer.zero_grad()
                    h.sum().backward()
                    optimizer.step()
    """)
    assert "h = h * 2" in fix(text)[0]


SPECTRAL = """
    class Normed(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.randn(4, 4))
            self.register_buffer("weight_u", torch.randn(4))

        def forward(self, x):
            with torch.no_grad():
                nn.functional.normalize(self.weight @ self.weight.t() @ self.weight_u, dim=0, out=self.weight_u)
            return x @ self.weight / (self.weight_u{copy} @ self.weight).norm()

    judge = Normed()
    optimizer = torch.optim.SGD(judge.parameters(), 0.1)
    for x in torch.randn(6, 5, 4):
        optimizer.zero_grad()
        ({loss}).mean().backward()
        optimizer.step()
"""


@pytest.mark.parametrize(("loss", "copy"), [("judge(x) - judge(x + 1) ** 2", ".clone()"), ("judge(x)", "")])
def test_a_spectral_norm_of_the_projects_own(fix, loss, copy):
    before, after = (program(SPECTRAL, loss=loss, copy=it).replace("import depot\n", "") for it in ("", copy))
    assert fix(before)[0] == after


HANDED_ON = """
    class Base(nn.Module):
        def __init__(self, body, *, width):
            super().__init__()
            self.mix = nn.Linear(width, width)

    class Memory(Base):
        def __init__(self, body, **kwargs):
            super().__init__(body, **kwargs)
            self.kept = 0

        def forward(self, x):
            self.kept = self.mix(depot.encode(x) + self.kept).tanh()
            return self.kept
"""
NO_MODULE = """
    class Model:
        def __init__(self):
            self.mix = nn.Linear(4, 4)

        def forward(self, x):
            h = self.mix(depot.encode(x)).tanh()
            getattr(h, "mul_")(2)
            return h
"""
NAMESPACE = """
    from argparse import Namespace

    options = Namespace(**depot.read("options.json"), name="run")
    net = nn.Linear(4, 4)
    optimizer = torch.optim.SGD(net.parameters(), options.rate)
    h = 0
    for x in depot.batches(options.size):
        h = net(x + h).tanh()
        optimizer.zero_grad()
        (h.sum() * options.weight).backward()
        optimizer.step()
"""


@pytest.mark.parametrize("text", [HANDED_ON, NO_MODULE, NAMESPACE])
def test_how_an_object_is_built_does_not_keep_it_from_training(fix, text):
    _, result = fix(program(text))
    assert [finding.status for finding in result.findings] == ["fixed"]
