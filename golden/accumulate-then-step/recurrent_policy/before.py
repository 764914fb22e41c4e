import torch
from torch import nn

torch.manual_seed(0)
cell, head = nn.GRUCell(3, 4), nn.Linear(4, 2)
optimizer = torch.optim.SGD([*cell.parameters(), *head.parameters()], lr=0.1)
for episode in torch.randn(4, 4, 3):
    memory, log_probs = torch.zeros(4), []
    for state in episode:
        memory = cell(state, memory)
        log_probs.append(head(memory).log_softmax(0)[0])
    for log_prob, reward in zip(log_probs, episode[:, 0]):
        optimizer.zero_grad()
        (-log_prob * reward).backward(retain_graph=True)
        optimizer.step()
