import torch
from torch import nn

torch.manual_seed(0)


class Tagger(nn.Module):
    def __init__(self, words):
        super().__init__()
        self.embed = nn.Sequential(nn.Embedding(words, 4), nn.Linear(4, 4), nn.Dropout(0.2))
        last = torch.tensor([words - 1])
        self.padding = self.embed(last)
        nn.init.normal_(self.embed[1].weight, std=0.3)

    def forward(self, tokens):
        return (self.embed(tokens) - self.padding).square().mean()


tagger = Tagger(7)
optimizer = torch.optim.SGD(tagger.parameters(), lr=0.1)
for tokens in torch.randint(6, (4, 5)):
    optimizer.zero_grad()
    tagger(tokens).backward(retain_graph=True)
    optimizer.step()
