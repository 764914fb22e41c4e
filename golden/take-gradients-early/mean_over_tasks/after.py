import copy

import torch
from torch import nn


def with_gradients_taken(loss):
    # The same loss, whose backward no longer needs the weights to keep their values.
    nodes, pending = {}, [getattr(loss, "grad_fn", None)]
    while pending:
        node = pending.pop()
        if node is not None and node not in nodes:
            nodes[node] = getattr(node, "variable", None)
            pending += [earlier for earlier, _ in node.next_functions]
    weights = [weight for weight in nodes.values() if weight is not None]
    if not weights:
        return loss
    gradients = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
    return loss.detach() + sum(((w - w.detach()) * g).sum() for w, g in zip(weights, gradients) if g is not None)


torch.manual_seed(0)
net = nn.Sequential(nn.Linear(3, 4), nn.Tanh(), nn.Linear(4, 1))
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for tasks in torch.randn(2, 2, 4, 3):
    start, losses = copy.deepcopy(net.state_dict()), []
    for x in tasks:
        optimizer.zero_grad()
        net(x).square().mean().backward()
        optimizer.step()
        losses.append(with_gradients_taken(net(-x).square().mean()))
        net.load_state_dict(start)
    optimizer.zero_grad()
    torch.stack(losses).mean().backward()
    optimizer.step()
