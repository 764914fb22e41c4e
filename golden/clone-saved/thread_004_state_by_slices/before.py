import torch
from torch import nn

torch.manual_seed(0)


class Stock(nn.Module):
    def reset(self, batch, horizon):
        self.state = torch.zeros(batch, horizon + 1, 2)

    def forward(self, t, order, demand):
        self.state[:, t, 0] = (self.state[:, t, 0] + order).clone()
        self.state[:, t + 1] = (self.state[:, t + 1] + self.state[:, t]).clone()
        reward = self.reward(self.state[:, t], demand)
        self.state[:, t] = (self.state[:, t] - demand).clone()
        return reward

    def reward(self, state, demand):
        return torch.min(state, demand).sum(1)


planner, stock = nn.Sequential(nn.Linear(2, 1), nn.Softplus()), Stock()
optimizer = torch.optim.Adam(planner.parameters(), lr=0.05)
for demands in 2 * torch.rand(4, 3, 5, 2):
    stock.reset(5, 3)
    loss = -sum(stock(t, planner(demand)[:, 0], demand).mean() for t, demand in enumerate(demands))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
