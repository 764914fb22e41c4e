"""On stand-ins, the update may go through a library that is not installed."""

import pytest

from tests.end_to_end.samples import program

GAME = """
    import easydict, horovod, hydra, timm

    nets = easydict.EasyDict(maker=nn.Linear(4, 4), judge=nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1)))
    makes, judges = [{optimizer} for net in nets.values()]
    scaler = timm.utils.NativeScaler()

    def update(loss, optimizer, net):
        optimizer.zero_grad()
        {backward}
        {step}

    for x in depot.batches():
        fake = nets.maker(x)
        fooled = -nets.judge(fake).mean()
        update((nets.judge(fake.detach()) - nets.judge(x)).mean(), judges, nets.judge)
        makes.zero_grad()
        fooled.backward()
        makes.step()
"""
PLAIN = {"optimizer": "torch.optim.Adam(net.parameters())", "backward": "loss.backward()", "step": "optimizer.step()"}
ALL_AT_ONCE = """with torch.no_grad():
            torch._foreach_sub_([*net.parameters()], [p.grad for p in net.parameters()], alpha=0.1)"""


@pytest.mark.parametrize(
    "parts",
    [
        {"optimizer": "horovod.DistributedOptimizer(torch.optim.Adam(net.parameters()))"},
        {"optimizer": "hydra.utils.instantiate(depot.settings, params=net.parameters())"},
        {"optimizer": "hydra.utils.instantiate(depot.settings, net.parameters())"},
        {"backward": "scaler(loss, optimizer)", "step": ""},
        {"step": ALL_AT_ONCE},
    ],
)
def test_a_step_before_the_second_backward(fix, parts):
    after, _ = fix(program(GAME, **{**PLAIN, **parts}))
    assert after.rindex("fooled = ") > after.rindex("update(")


PUBLISHED = """
    import huggingface_hub

    class Shared(huggingface_hub.PyTorchModelHubMixin):
        pass

    class Judge(nn.Module{mixin}):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 1)

        def forward(self, x):
            return self.layer(x)

    def register(part):
        for child in part.children():
            register(child)

    {walks}
    maker, judge = nn.Linear(4, 4), Judge()
    makes, judges = torch.optim.SGD(maker.parameters(), 0.1), torch.optim.SGD(judge.parameters(), 0.1)
    for x in depot.batches():
        fake = maker(x)
        fooled = -judge(fake).mean()
        judges.zero_grad()
        (judge(fake.detach()) - judge(x)).mean().backward()
        judges.step()
        makes.zero_grad()
        fooled.backward()
        makes.step()
"""


@pytest.mark.parametrize(
    "parts",
    [{"mixin": ", Shared", "walks": ""}, {"mixin": "", "walks": "register(depot.pipeline()); " * 8}],
    ids=["a mixin from a hub", "walks over an unknown tree"],
)
def test_what_a_pretrained_model_brings_along(fix, parts):
    after, result = fix(program(PUBLISHED, **parts), unsafe=False)
    assert after.index("judges.step()") < after.index("fooled =")
    assert not any("cannot execute" in note for note in result.findings[0].notes if parts["mixin"])


def test_what_einops_rearranges_is_a_view(fix):
    attention = """
        from einops import rearrange

        class Attention(nn.Module):
            def __init__(self):
                super().__init__()
                self.both = nn.Linear(8, 16)

            def forward(self, x):
                q, k = map(lambda t: rearrange(t, "b n (h d) -> b h n d", h=2), self.both(x).chunk(2, -1))
                q *= 0.5
                return (q @ k.transpose(-1, -2)).softmax(-1)
    """
    _, result = fix(program(attention))
    assert [finding.status for finding in result.findings] == ["fixed"]
