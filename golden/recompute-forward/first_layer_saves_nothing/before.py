import torch
from torch import nn

torch.manual_seed(0)
enc, dec, adv = (
    nn.Linear(4, 6),
    nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 4)),
    nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1)),
)
o1 = torch.optim.Adam([*enc.parameters(), *dec.parameters()])
o2 = torch.optim.Adam(dec.parameters())
for x in torch.randn(4, 5, 4):
    mu, logvar = enc(x).chunk(2, 1)
    z = mu + (0.5 * logvar).exp() * torch.randn_like(mu)
    rec = dec(z)
    o1.zero_grad()
    ((rec - x) ** 2).mean().backward(retain_graph=True)
    o1.step()
    o1.zero_grad()
    (rec.abs().mean() + mu.pow(2).mean()).backward()
    o1.step()
