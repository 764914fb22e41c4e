import torch
from torch import nn

torch.manual_seed(0)


class Cloner:
    def __init__(self, recurrence=3):
        self.recurrence = recurrence
        self.encoder, self.memory_cell, self.policy = nn.Linear(4, 6), nn.GRUCell(6, 6), nn.Linear(6, 3)
        self.optimizer = torch.optim.Adam(nn.ModuleList([self.encoder, self.memory_cell, self.policy]).parameters())

    def fit(self, frames, demonstrated):
        features = self.encoder(frames)
        indexes = torch.arange(0, len(frames), self.recurrence)
        memory = torch.zeros(len(indexes), 6)
        final_loss, final_entropy = 0, 0
        for _ in range(self.recurrence):
            memory = self.memory_cell(features[indexes], memory)
            dist = torch.distributions.Categorical(logits=self.policy(memory))
            final_loss = final_loss - dist.log_prob(demonstrated[indexes]).mean()
            final_entropy += dist.entropy().mean()
            indexes = indexes + 1  # the next frame of each stretch
        self.optimizer.zero_grad()
        (final_loss / self.recurrence).backward()
        self.optimizer.step()


cloner = Cloner()
for _ in range(4):
    cloner.fit(torch.randn(12, 4), torch.randint(3, (12,)))
