import torch
from torch import nn

torch.manual_seed(0)


class Inpainter:
    def __init__(self):
        self.painter, self.critic = nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 2)), nn.Sequential(nn.Linear(2, 8), nn.Tanh(), nn.Linear(8, 1))
        self.painter_optimizer = torch.optim.Adam(self.painter.parameters())
        self.critic_optimizer = torch.optim.Adam(self.critic.parameters())
        self.critic_scheduler = torch.optim.lr_scheduler.ExponentialLR(self.critic_optimizer, 0.9)

    def losses(self, image):
        score = self.critic(self.painter(image)).mean()
        return score - self.critic(image).mean(), -score

    def apply(self, critic_loss, painter_loss):
        self.critic_optimizer.zero_grad()
        critic_loss.backward(retain_graph=True)
        self.painter_optimizer.zero_grad()
        if painter_loss is not None:
            painter_loss.backward(inputs=list(self.painter.parameters()))
        self.critic_optimizer.step()
        self.critic_scheduler.step()
        self.painter_optimizer.step()


inpainter = Inpainter()
for image in torch.randn(4, 5, 2):
    inpainter.apply(*inpainter.losses(image))
