import torch
from torch import nn

torch.manual_seed(0)


class SoftActorCritic:
    def __init__(self):
        self.policy, self.critic = nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 2)), nn.Sequential(nn.Linear(5, 8), nn.Tanh(), nn.Linear(8, 1))
        self.policy_optimizer = torch.optim.Adam(self.policy.parameters())
        self.critic_optimizer = torch.optim.Adam(self.critic.parameters())

    def update(self, state, action, target):
        critic_loss = (self.critic(torch.cat([state, action], 1)) - target).square().mean()
        dist = torch.distributions.Normal(self.policy(state), 0.3)
        proposal = dist.rsample()
        # how good the critic finds the proposal
        value = self.critic(torch.cat([state, proposal], 1))
        policy_loss = (0.2 * dist.log_prob(proposal).sum(1, keepdim=True) - value).mean()

        self.critic_optimizer.zero_grad()
        critic_loss.backward()
        self.critic_optimizer.step()

        self.policy_optimizer.zero_grad()
        policy_loss.backward()
        self.policy_optimizer.step()
        return policy_loss.item()


agent = SoftActorCritic()
for _ in range(4):
    agent.update(torch.randn(5, 3), torch.randn(5, 2), torch.randn(5, 1))
