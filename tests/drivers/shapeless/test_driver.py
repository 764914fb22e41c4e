"""Programs that cannot run as they are: the fault appears on stand-ins exactly where the real one would."""

import pytest

from rewriter.drivers.synthetic.shapeless import plan_of
from rewriter.protocol.driver import Blocked
from rewriter.protocol.request import TraceOptions

IN_PLACE = "modified by an inplace operation"

NETWORKS = """
    import torch
    from torch import nn
    from private_layers import Backbone

    class Critic(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.body = Backbone(width)
            self.head = nn.Linear(width, 1)

        def forward(self, state, action):
            return self.head(self.body(torch.cat([state, action], dim=1)))
"""

AGENT = """
    import torch
    from .networks import Critic

    def update(optimizer, loss, keep=False):
        optimizer.zero_grad()
        loss.backward(retain_graph=keep)  # suspect
        optimizer.step()

    class Agent:
        def __init__(self, config):
            self.actor = torch.nn.Sequential(torch.nn.Linear(config.width, 8), torch.nn.Tanh()).cuda()
            self.critic = Critic(config.width).cuda()
            self.actor_optimizer = torch.optim.Adam(self.actor.parameters(), lr=config.rate)
            self.critic_optimizer = torch.optim.Adam(self.critic.parameters(), lr=config.rate)

        def learn(self, state, action, reward):
            actor_loss = -self.critic(state, self.actor(state)).mean()
            update(self.critic_optimizer, (self.critic(state, action) - reward).pow(2).mean())
            update(self.actor_optimizer, actor_loss)
"""

MAIN = """
    import argparse, os, shutil, simulator, yaml
    from rl.agent import Agent

    parser = argparse.ArgumentParser()
    parser.add_argument("--mode", default="evaluate")
    args = parser.parse_args()
    shutil.rmtree("results")
    config = yaml.safe_load(open("absent.yaml"))
    agent, replay = Agent(config), simulator.Replay()
    for step in range(1_000_000):
        if args.mode == "train" and step > 50_000:
            agent.learn(*replay.sample(256))
"""

PROJECT = {"main.py": MAIN, "rl/__init__.py": "", "rl/agent.py": AGENT, "rl/networks.py": NETWORKS}
RECOMPUTE = (
    "self.actor_optimizer, actor_loss)",
    "self.actor_optimizer, -self.critic(state, self.actor(state)).mean())",
)


def test_the_real_error_is_raised_in_the_users_own_frames(drive):
    driven = drive(PROJECT)
    failure = driven.run().failure
    assert IN_PLACE in failure.message
    assert [(frame.file, frame.function) for frame in failure.stack] == [
        ("main.py", "<module>"),
        ("rl/agent.py", "learn"),
        ("rl/agent.py", "update"),
    ]
    assert (failure.stack[-1].line, failure.stack[-1].column) == (driven.site.line, 4)
    assert driven.driver.label.endswith("main.py on stand-ins")
    assert any("step > 50_000" in assumption for assumption in driven.driver.assumptions)
    assert driven.run(options=TraceOptions(20, trace=True)).hazards


def test_the_same_program_runs_an_edit_that_shifts_lines(drive):
    assert drive(PROJECT).run(RECOMPUTE, ("import torch\nfrom .", "\n\n\nimport torch\nfrom .")).failure is None


def test_a_class_without_a_script_is_built_from_unknowns(drive):
    driven = drive({name: text for name, text in PROJECT.items() if name != "main.py"})
    assert "Agent.learn" in driven.driver.label
    assert IN_PLACE in driven.run().failure.message


@pytest.mark.parametrize(
    ("broken", "error"), [("undefined", "NameError"), ("(actor_loss,).detach()", "AttributeError")]
)
def test_a_statement_that_an_edit_breaks_is_not_excused(drive, broken, error):
    failure = drive(PROJECT).run((RECOMPUTE[0], f"self.actor_optimizer, {broken})")).failure
    assert error in failure.message


HEAD = """
    import torch, gym, lab
    from torch import nn
    net, other = lab.Network(), lab.Network()
    optimizer, second = torch.optim.SGD(net.parameters(), 0.1), lab.FancyOptimizer(other.parameters())
"""

LOOPS = {
    "a step for each stored graph": """
    env = gym.make("Walk")
    for episode in range(5000):
        state, done, stored = env.reset(), False, []
        while not done:
            policy = torch.distributions.Categorical(net(torch.FloatTensor(state)))
            action = policy.sample()
            state, reward, done, _ = env.step(action)
            stored.append(-policy.log_prob(action) * reward)
        for loss in stored:
            loss.backward()  # suspect
            optimizer.step() #!
        optimizer.step() #?
    """,
    "carried state": """
    cell = nn.LSTM(4, 4)
    optimizer.add_param_group({"params": cell.parameters()})
    state = None
    for batch in lab.loader():
        output, state = cell(net(batch["text"]), state)
        state = tuple(part.detach() for part in state) #?
        lab.criterion(output, batch["label"]).backward()  # suspect
        optimizer.step()
    """,
    "a network that another optimizer owns": """
    for x, y in lab.loader():
        first, last = lab.loss(net(x), y), lab.loss(other(x), y)
        last = last + lab.loss(net(x), y) #!
        first.backward()
        optimizer.step()
        last.backward()  # suspect
        second.step()
    """,
    "the parts of a returned tuple": """
    for x in lab.loader():
        left, right = net(x)
        right = left * 2 #!
        left.sum().backward()
        right.sum().backward()  # suspect
        optimizer.step()
    """,
    "a target under no_grad": """
    for x in lab.loader():
        target = other(x) #!
        with torch.no_grad(): target = other(x) #?
        other(x).mean().backward()
        second.step()
        (net(x) - target).pow(2).mean().backward()  # suspect
        optimizer.step()
    """,
    "a gradient scaler": """
    scaler = torch.cuda.amp.GradScaler()
    for x in lab.loader():
        fake = net(x)
        score = other(fake) #!
        scaler.scale(other(fake.detach()).mean()).backward()
        scaler.step(second)
        score = other(fake) #?
        scaler.scale(-score.mean()).backward()  # suspect
        scaler.step(optimizer)
    """,
    "an update written by hand": """
    for x in lab.loader():
        net(x).mean().backward()  # suspect
        for weight in net.parameters():
            weight -= 0.1 * weight.grad #!
            with torch.no_grad(): weight -= 0.1 * weight.grad #?
    """,
    "an item that is taken out of an unknown": """
    graph = lab.Graph()
    for x in lab.loader():
        out = net(x) + graph.data.get("last") #!
        out = net(x) + graph.data.pop("last") #?
        graph.data["last"] = out
        graph.data.pop("last") #?
        out.mean().backward()  # suspect
        optimizer.step()
    """,
    "an unknown that may be a plain number": """
    scale = lab.initial_scale()
    scale = torch.ones(3) #!
    for x in lab.loader():
        loss = (net(x) * scale).mean()
        scale += 1
        loss.backward()  # suspect
        optimizer.step()
    """,
}


def without(mark, loop):
    """Lines marked `#!` are only in the broken program, and those marked `#?` only in the working one."""
    return HEAD + "\n".join(line for line in loop.split("\n") if not line.endswith(mark))


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_a_fault_is_reproduced(drive, loop):
    message = drive(without("#?", loop)).run().failure.message
    assert IN_PLACE in message or "a second time" in message or "leaf Variable" in message


@pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
def test_none_is_made_up(drive, loop):
    run = drive(without("#!", loop)).run(options=TraceOptions(20, trace=True))
    assert run.failure is None
    assert not run.hazards


OUT_OF_SIGHT = """
    def train(loader, generator, critic, first, second):
        for real in loader:
            {}
"""


def test_every_consistent_ownership_is_an_alternative(drive):
    body = """score = critic(generator(real)).mean()
            first.zero_grad(); score.backward(retain_graph=True); first.step()
            second.zero_grad()
            (-score).backward()  # suspect
            second.step()"""
    driven = drive(OUT_OF_SIGHT.format(body))
    programs = (driven.driver.program, *driven.driver.alternatives)
    assert sorted(program.payload["owners"]["first"] for program in programs) == [["critic"], ["generator"]]
    assert all(IN_PLACE in driven.run(program=program).failure.message for program in programs)


def test_a_fault_that_depends_on_unknown_ownership_gets_no_verdict(drive):
    body = """both, one = (critic(real) + generator(real)).mean(), critic(real).mean() + generator.bias.sum()
            first.zero_grad(); both.backward(); first.step()
            second.zero_grad()
            one.backward()  # suspect
            second.step()"""
    blocked = drive(OUT_OF_SIGHT.format(body)).driver
    assert isinstance(blocked, Blocked)
    assert "`first`, `second`" in blocked.reason


def test_a_line_that_cannot_run_is_named(drive):
    blocked = drive(HEAD + "    for loss in []:\n        loss.backward()  # suspect\n").driver
    assert blocked == Blocked("stand-ins did not reach train.py:7")


def test_a_forward_without_training_code_gets_a_backward(drive):
    block = """
    import exotic, torch

    class Block(torch.nn.Module):
        def __init__(self, spec):
            super().__init__()
            self.mix = exotic.build(spec)

        def forward(self, x):
            gate = torch.sigmoid(self.mix(x))
            gate *= x  # suspect
            return gate
    """
    driven = drive(block, has_backward=False)
    assert IN_PLACE in driven.run().failure.message
    assert driven.run(("gate *= x", "gate = gate * x")).failure is None


TRUNCATED = """
    state = torch.zeros(4)
    for episode in range(100):
        for t in range({length}):
            if {detach}:
                state = state.detach()
            state = net(state)
            if {update}:
                state.sum().backward()  # suspect
                optimizer.step()
"""


def test_a_shortened_loop_keeps_its_last_round(drive):
    run = drive(HEAD + TRUNCATED.format(length=128, detach="t == 0", update="t == 127"))
    assert not any("t == 127" in assumption for assumption in run.driver.assumptions)
    assert run.run().failure is None


def test_an_update_is_not_hurried_apart_from_its_detach(drive):
    tests = {"detach": "t % 700 == 0", "update": "t % 700 == 699"}
    blocked = drive(HEAD + TRUNCATED.replace("range(100)", "[1]").format(length=10**6, **tests)).driver
    assert blocked == Blocked("stand-ins cannot keep `t % 700 == 0` in time with the updates")


def test_the_second_of_two_like_loops_is_reached(drive):
    loops = """
    for step in range(5000):
        other(lab.real()).mean().backward()
        second.step()
    for step in range(5000):
        net(lab.real()).mean().backward()  # suspect
        optimizer.step()
    """
    assert drive(HEAD + loops).driver.program.payload["outer"].endswith("(no. 2)")


def test_a_phase_that_begins_late_is_reached(drive):
    loop = """
    for epoch in range(300):
        for x in lab.loader():
            if epoch >= 200:
                loss = net(x).mean()
                loss.backward(retain_graph=True)
                optimizer.step()
                loss.backward()  # suspect
    """
    assert IN_PLACE in drive(HEAD + loop).run().failure.message


def test_a_fault_after_a_warm_up_is_reproduced(drive):
    loop = """
    for step in range(100_000):
        score = other(net(lab.noise()))
        other(lab.real()).mean().backward()
        second.step()
        loss = net(lab.noise()).abs().mean()
        if step > 40_000:
            loss = loss - score.mean()
        loss.backward()  # suspect
        optimizer.step()
    """
    assert IN_PLACE in drive(HEAD + loop).run().failure.message


def test_a_plain_function_is_not_given_arguments_that_need_a_gradient(drive):
    source = """
    def colour(flow):
        radius = flow * flow
        flow /= 2  # suspect
        return radius
    """
    assert isinstance(drive(source, has_backward=False).driver, Blocked)


@pytest.mark.parametrize("name", ["Normalise", "Model"])
def test_an_input_that_needs_a_gradient_is_a_guess_whatever_the_class_is_called(drive, name):
    source = f"""
    import torch

    class {name}(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.head = torch.nn.Linear(3, 3)

        def forward(self, x):
            x = x - 1
            x /= x.norm()  # suspect
            return self.head(x)
    """
    driven = drive(source, has_backward=False)
    assert driven.run().failure is not None
    assert f"an input of `{name}.forward` needs a gradient" in [g.condition for g in driven.driver.latent]


AGENT = """
    import torch, lab

    class Agent:
        def __init__(self, mode="plain"):
            self.net, self.mode, self.kept = lab.Network(), mode, []
            self.optimizer = torch.optim.SGD(self.net.parameters(), 0.1)

        {other}

        def learn(self, batch):
            loss = self.net(batch).mean()
            {body}
"""
KEEPS_LOSSES = """self.kept.append(loss)
            sum(self.kept).backward()  # suspect
            self.optimizer.step()"""


@pytest.mark.parametrize(("other", "fails"), [("", True), ("def reset_episode(self): self.kept = []", False)])
def test_state_that_the_class_can_reset_is_not_taken_for_carried(drive, other, fails):
    assert (drive(AGENT.format(other=other, body=KEEPS_LOSSES)).run().failure is not None) == fails


def test_a_constructor_option_is_chosen_once_instead_of_overruled(drive):
    body = """loss.backward(retain_graph=self.mode=="twice")
            self.optimizer.step()
            if self.mode == "twice":
                loss.backward()  # suspect"""
    driven = drive(AGENT.format(other="", body=body))
    assert not driven.driver.program.payload["forced"]
    assert IN_PLACE in driven.run().failure.message


def test_a_doubtful_suspect_overrules_no_test(drive):
    body = f"if not self.is_time(): return\n            {KEEPS_LOSSES}"
    source = AGENT.format(other="def is_time(self): return False", body=body)
    assert not isinstance(drive(source).driver, Blocked)
    assert isinstance(drive(source, confident=False).driver, Blocked)


def test_of_a_helpers_many_callers_the_one_that_holds_the_fault_is_run(drive):
    helper = """
    def update(optimizer, loss):
        loss.backward()  # suspect
        optimizer.step()
    """
    sound = "from helper import update\ndef learn(optimizer, loss): update(optimizer, loss)\n"
    faulty = """
    from helper import update
    def learn(net, optimizer, batch):
        first, second = net(batch).mean(), net(batch).sum()  # saved
        update(optimizer, first)
        update(optimizer, second)
    """
    driven = drive({"helper.py": helper, **{f"agent{n}.py": sound for n in range(5)}, "twice.py": faulty})
    assert "twice.py" in driven.driver.label
    assert IN_PLACE in driven.run().failure.message


def test_a_method_that_only_initialises_is_judged_by_the_parameters(drive):
    source = """
    import torch

    class Basis(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.frequency = torch.nn.Parameter(torch.ones(3))

        def rescale(self):
            self.frequency.mul_(3.14)  # suspect
    """
    driven = drive(source, has_backward=False)
    assert "leaf Variable" in driven.run().failure.message
    assert driven.run(("self.frequency.mul_", "with torch.no_grad(): self.frequency.mul_")).failure is None


def test_training_that_comes_before_the_suspect_is_cut_short(drive):
    driven = drive("""
    import torch, lab
    net = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2))
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for stage in lab.stages():
        for epoch in range(6):
            for x in lab.loader():
                net(x).sum().backward()
                optimizer.step()
    for x in lab.loader():
        loss = net(x).sum()
        optimizer.step()
        loss.backward()  # suspect
    """)
    assert driven.run().failure.stack[-1].line == driven.site.line
    assert driven.run().backwards < 3 * 6 * 3 // 2


@pytest.mark.parametrize(("mode", "is_cut"), [("no_grad", True), ("enable_grad", False)])
def test_a_costly_loop_that_builds_no_graph_ends_after_one_turn(drive, mode, is_cut):
    driven = drive(f"""
    import torch, lab
    net = torch.nn.Sequential(*[torch.nn.Linear(2, 2) for _ in range(2)])
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for x in lab.loader():
        with torch.{mode}():
            for rollout in range(100):
                reward = sum(net(x) for _ in [0] * 300).detach()
        loss = (net(x) * reward).sum()
        optimizer.step()
        loss.backward()  # suspect
    """)
    assert list(plan_of(driven.driver).costly.values()) == [1 if is_cut else 3]
    assert driven.run().failure.stack[-1].line == driven.site.line


CHOSEN = """
    import torch, yaml
    from torch import nn

    class Plain(nn.Linear):
        pass

    class Keeping(nn.Module):
        def __init__(self):
            self.kind = config["model"]["name"]
            super().__init__()
            self.layer, self.state = nn.Linear(2, 2), torch.zeros(2)

        def forward(self, x):
            self.state = self.layer(x + self.state)
            return self.state

    config = yaml.safe_load(open("run.yaml"))
    name = config["model"]["name"]
    net = CHOICE
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for x in config["data"]:
        net(x).sum().backward()  # suspect
        optimizer.step()
"""


@pytest.mark.parametrize(
    "choice",
    [
        "eval(name)()",
        "globals()[name]()",
        "{'Plain': Plain, 'Keeping': Keeping}[name]()",
        "Plain() if name == 'Plain' else Keeping() if name == 'Keeping' else None",
    ],
)
def test_the_class_is_the_one_that_the_settings_name(drive, choice):
    settings = "optimizer:\n  name: Plain\nmodel:\n  name: Keeping\n"
    driven = drive({"train.py": CHOSEN.replace("CHOICE", choice), "run.yaml": settings})
    assert "a second time" in driven.run().failure.message
    assert not driven.driver.latent
