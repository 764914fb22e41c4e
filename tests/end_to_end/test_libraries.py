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
