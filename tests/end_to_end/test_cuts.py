"""When a gradient may be cut, and what may not take the place of a cut."""

import pytest

from tests.end_to_end.samples import program


def runnable(text, **parts):
    return program(text, **parts).replace("import depot\n", "")


def test_returns_that_keep_a_graph_are_not_cut_as_if_they_were_state(fix):
    text = runnable("""
        critic = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
        optimizer = torch.optim.SGD(critic.parameters(), 0.1)
        returns = torch.zeros(4, 1)
        for states in torch.randn(6, 4, 4):
            returns[3] = critic(states[3])
            for step in (2, 1, 0):
                returns[step] = 0.9 * returns[step + 1] + 1
            optimizer.zero_grad()
            (critic(states[:3]) - returns[:3]).square().mean().backward()
            optimizer.step()
    """)
    after, result = fix(text)
    assert after == text
    assert "`returns` seems to be a target" in result.findings[0].reason


MODELS = """
    class Model:
        def __init__(self):
            self.maker = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
            self.judge = nn.Linear(4, 1)
            self.makes = torch.optim.SGD(self.maker.parameters(), 0.1)
            self.judges = torch.optim.SGD(self.judge.parameters(), 0.1)

        def update(self, x):
            {plain}

    class Adversarial(Model):
        def update(self, x):
            self.makes.zero_grad()
            made = self.maker(x)
            self.judge(made).mean().backward()
            self.makes.step()
            self.judges.zero_grad()
            self.judge(made{cut}).square().mean().backward()
            self.judges.step()

    model = Adversarial()
    for x in depot.batches():
        model.update(x)
"""


def test_a_method_that_is_overridden_wants_no_gradient(fix):
    plain = "self.makes.zero_grad(); self.maker(x).sum().backward(); self.makes.step()".replace("; ", "\n        ")
    assert fix(program(MODELS, plain=plain, cut=""))[0] == program(MODELS, plain=plain, cut=".detach()")


def test_fakes_are_not_made_anew_where_they_may_not_be_detached(fix):
    text = program(MODELS, plain="self.makes.step()", cut="")
    after, result = fix(text)
    assert after == text
    assert "takes a step in a way that no run has shown" in result.findings[0].reason


def test_a_faint_gradient_that_a_cut_only_weakens_is_still_trained(fix):
    text = runnable("""
        keep = nn.Parameter(0.9 * torch.eye(4))
        faint, strong = nn.Parameter(torch.ones(4)), nn.Parameter(torch.ones(4))
        optimizer = torch.optim.SGD([keep, faint, strong], 0.01)
        state = torch.zeros(4)
        for _ in range(12):
            state = state @ keep + 4e-7 * faint
            optimizer.zero_grad()
            (state + strong).sum().backward()
            optimizer.step()
    """)
    assert "state = state.detach()" in fix(text)[0]


CRITICS = """
    maker = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    judge = nn.Linear(4, 1)
    makes, judges = torch.optim.SGD(maker.parameters(), 0.1), torch.optim.SGD(judge.parameters(), 0.1)
    for x in torch.randn(6, 4, 4):
        made = maker(x)
        makes.zero_grad()
        judge(made).mean().backward()
        makes.step()
        judges.zero_grad()
        judge(made{cut}).square().mean().backward()
        judge(x).abs().mean().backward()
        {update}
"""


@pytest.mark.parametrize(
    "update",
    [
        "judges.step()",
        "if x.mean() > 0: judges.step()",
        "makes.zero_grad(); maker(x).mean().backward(); judges.step(); makes.step()",
    ],
)
def test_fakes_are_detached_although_another_backward_comes_before_the_step(fix, update):
    assert fix(runnable(CRITICS, cut="", update=update))[0] == runnable(CRITICS, cut=".detach()", update=update)


def test_fakes_are_not_made_anew_where_the_updates_are_written_by_hand(fix):
    text = runnable("""
        maker, judge = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), nn.Linear(4, 1)

        def descend(net, loss):
            net.zero_grad()
            loss.backward()
            with torch.no_grad():
                for weight in net.parameters():
                    weight -= 0.1 * weight.grad

        for x in torch.randn(6, 4, 4):
            made = maker(x)
            descend(maker, judge(made).mean())
            descend(judge, judge(made).square().mean())
    """)
    after, result = fix(text)
    assert after in (text, text.replace("judge(made).square", "judge(made.detach()).square"))
    assert result.findings[0].rule == "restrict-backward"


def test_a_gradient_that_only_a_log_wants_is_computed_again(fix):
    text = runnable(CRITICS, cut="", update="judges.step(); print(maker[0].weight.grad.norm().item())")
    assert fix(text)[0].count("made = maker(x)") == 2


MINIMAX = """
    net = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for x in torch.randn(6, 4, 4):
        {first}
        y = net(x)
        near, far = (y - x).square().mean(), -y.var()
        near.backward(retain_graph=True)
        optimizer.step()
        {between}
        far.backward()
        {last}
"""


def test_a_loss_that_no_step_would_receive_is_not_computed_again(fix):
    text = runnable(MINIMAX, first="optimizer.zero_grad()", between="", last="")
    after, result = fix(text)
    assert after == text
    assert "No step receives this backward's gradient" in result.findings[0].reason


@pytest.mark.parametrize(
    "lines",
    [
        {"first": "optimizer.zero_grad()", "between": "optimizer.zero_grad()", "last": "optimizer.step()"},
        {"first": "", "between": "optimizer.zero_grad()", "last": ""},
        {"first": "optimizer.zero_grad()", "between": "", "last": "fisher = net[0].weight.grad.square()"},
    ],
)
def test_a_loss_whose_gradient_is_used_is(fix, lines):
    assert fix(runnable(MINIMAX, **lines))[0].count("net(x)") == 2


LAGRANGE = """
    class Agent:
        def __init__(self, is_bounded=False):
            self.actor = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
            self.heat, self.bound = nn.Parameter(torch.ones(1)), nn.Parameter(torch.ones(1))
            self.is_bounded = is_bounded
            self.acts = torch.optim.SGD(self.actor.parameters(), 0.1)
            self.heats = torch.optim.SGD([self.heat], 0.1)
            self.bounds = torch.optim.SGD([self.bound], 0.1)

        def learn(self, x):
            score = self.actor(x)
            self.acts.zero_grad()
            score.square().mean().backward()
            self.acts.step()
            loss = (self.heat * score{cut}).mean()
            self.heats.zero_grad()
            loss.backward()
            self.heats.step()
            {kept}
            if self.is_bounded:
                {clear}
                (self.bound * {term}).mean().backward()
                self.{optimizer}.step()

    agent = Agent()
    for x in torch.randn(30, 4, 4):
        agent.learn(x)
"""
ALONE = {"cut": "", "kept": "", "clear": "self.bounds.zero_grad()", "term": "x", "optimizer": "bounds"}


def test_an_optional_update_of_its_own_does_not_want_the_gradient(fix):
    assert fix(runnable(LAGRANGE, **ALONE))[0] == runnable(LAGRANGE, **ALONE | {"cut": ".detach()"})


@pytest.mark.parametrize(
    "lines",
    [{"clear": ""}, {"optimizer": "acts"}, {"term": "loss"}, {"kept": "self.last = [loss]", "term": "self.last[0]"}],
)
def test_an_optional_step_that_may_want_it_forbids_the_cut(fix, lines):
    after, _ = fix(runnable(LAGRANGE, **ALONE | lines))
    assert "detach" not in after


BUILT_ELSEWHERE = """
    class Trainer(depot.Base):
        def __init__(self):
            self.maker = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
            self.judge = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
            self.optimizer_g = {builder}
            self.optimizer_d = {other}

        def learn(self, x):
            made = self.maker(x)
            self.optimizer_g.zero_grad()
            self.judge(made).mean().backward()
            self.optimizer_g.step()
            self.optimizer_d.zero_grad()
            (self.judge(x).mean() - self.judge(made{cut}).mean()).backward()
            self.optimizer_d.step()

    trainer = Trainer()
    for x in depot.batches():
        trainer.learn(x)
"""


@pytest.mark.parametrize(
    "builder",
    [
        "self.get_optimizer('Adam', [{'params': list(self.NET.parameters())}], 0.1)",
        "depot.make_optim(kind='Adam', weights=self.NET.parameters())",
    ],
)
def test_a_step_counts_however_a_package_builds_the_optimizer(fix, builder):
    parts = {"builder": builder.replace("NET", "maker"), "other": builder.replace("NET", "judge")}
    assert fix(program(BUILT_ELSEWHERE, cut="", **parts))[0] == program(BUILT_ELSEWHERE, cut=".detach()", **parts)


def test_no_graph_is_retained_past_a_step_that_cannot_be_followed(fix):
    text = program(BUILT_ELSEWHERE, cut="", builder="self.build(1, self.maker.parameters())", other="self.build(2)")
    after, result = fix(text)
    assert after == text
    assert "does not show which networks are trained" in result.findings[0].reason


LATE_SHARING = """
    encoder, probe = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4)), nn.Linear(4, 1)
    encodes, probes = torch.optim.SGD(encoder.parameters(), 0.1), torch.optim.SGD(probe.parameters(), 0.1)

    def learn(x):
        code = encoder(x)
        encodes.zero_grad()
        code.square().mean().backward(retain_graph=True)
        encodes.step()
        probes.zero_grad()
        probe(code).square().mean().backward()
        probes.step()

    def update(step):
        if step == 9000:
            {late}
        learn(torch.randn(4, 4))

    {loop}
"""


@pytest.mark.parametrize(
    "loop",
    ["for step in range(30): update(step)", "[update(step) for step in range(30)]", "list(map(update, range(30)))"],
)
@pytest.mark.parametrize("late", ["probes.add_param_group(dict(params=[encoder[0].weight]))", "pass"])
def test_weights_that_the_update_itself_shares_later_forbid_the_cut(fix, loop, late):
    after, _ = fix(runnable(LATE_SHARING, late=late, loop=loop))
    assert ("detach" in after or "inputs=" in after) == (late == "pass")
