import lightning
import torch
from torch import nn
from torch.distributions import Categorical


class ActorNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 8), nn.Tanh())
        self.actor, self.critic = nn.Linear(8, 2), nn.Linear(8, 1)

    def forward(self, x):
        features = self.body(x)
        dist = Categorical(logits=self.actor(features))
        return dist, dist.sample(), self.critic(features)[..., 0]


class Experience(torch.utils.data.IterableDataset):
    def __init__(self, generate):
        self.generate = generate

    def __iter__(self):
        return self.generate()


class PPO(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.actor = ActorNet()

    def make_batch(self):
        rollout = []
        for state in torch.randn(12, 3):
            dist, action, val = self.actor(state)
            probs = dist.log_prob(action).detach()
            reward = float(action.item() == (state[0] > 0))
            rollout.append((state, action, probs, reward, reward - val.item()))
        yield from rollout

    def train_dataloader(self):
        return torch.utils.data.DataLoader(Experience(self.make_batch), batch_size=4)

    def training_step(self, batch):
        state, action, old_probs, reward, advantage = batch
        dist, _, val = self.actor(state)
        ratio = (dist.log_prob(action) - old_probs).exp()
        surrogate = torch.min(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
        return -surrogate.mean() + (val - reward).square().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), lr=0.01)


torch.manual_seed(0)
lightning.Trainer(max_epochs=2, accelerator="cpu", logger=False, enable_checkpointing=False).fit(PPO())
