"""Graphs that look like carried state, and are not."""

from tests.end_to_end.samples import program


def test_returns_that_keep_a_graph_are_not_cut_as_if_they_were_state(fix):
    text = program("""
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
    """).replace("import depot\n", "")
    after, result = fix(text)
    assert after == text
    assert "`returns` seems to be a target" in result.findings[0].reason
