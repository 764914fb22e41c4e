import torch
from torch import nn

torch.manual_seed(0)


class Recurrent(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.lstm, self.cap = nn.LSTM(3, 4), nn.Linear(4, outputs)
        self.hidden_cell = (torch.zeros(1, 2, 4), torch.zeros(1, 2, 4))

    def forward(self, x):
        out, self.hidden_cell = self.lstm(x, self.hidden_cell)
        return self.cap(out[-1])


def ppo_update(batches, actor, critic, actor_optimizer, critic_optimizer):
    for state, action, old_log_prob, advantage in batches:
        dist = torch.distributions.Normal(actor(state), 1.0)
        ratio = (dist.log_prob(action) - old_log_prob).exp()
        actor_loss = -torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage).mean()
        critic_loss = (critic(state) - advantage).square().mean()
        actor_optimizer.zero_grad()
        critic_optimizer.zero_grad()
        actor_loss.backward(retain_graph=True)
        critic_loss.backward(retain_graph=True)
        actor_optimizer.step()
        critic_optimizer.step()


actor, critic = Recurrent(2), Recurrent(1)
optimizers = torch.optim.Adam(actor.parameters()), torch.optim.Adam(critic.parameters())
for states in torch.randn(3, 3, 4, 2, 3):
    saved = [tuple(part.clone() for part in net.hidden_cell) for net in (actor, critic)]
    rollout = []
    for state in states:
        dist = torch.distributions.Normal(actor(state), 1.0)
        action = dist.sample()
        rollout.append((state, action, dist.log_prob(action).detach(), (action[:, :1] - critic(state)).detach()))
    actor.hidden_cell, critic.hidden_cell = saved
    ppo_update(rollout, actor, critic, *optimizers)
