import torch
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))
optimizer = torch.optim.Adam([*actor.parameters(), *critic.parameters()], lr=0.01)
for states in torch.randn(3, 6, 3):
    log_probs, values = [], []
    for state in states:
        log_probs.append(actor(state).log_softmax(0)[0])
        values.append(critic(state)[0])
    returns = states[:, 0]
    old = torch.stack(log_probs)
    advantage = returns - torch.stack(values)
    for rows in torch.randperm(6).chunk(2):
        ratio = (actor(states[rows]).log_softmax(1)[:, 0] - old[rows]).exp()
        loss = -(ratio * advantage[rows]).mean() + (critic(states[rows])[:, 0] - returns[rows]).square().mean()
        optimizer.zero_grad()
        loss.backward(retain_graph=True)
        optimizer.step()
