import torch

cell, shared = torch.nn.GRUCell(3, 3), torch.nn.GRUCell(3, 3)
optimizer = torch.optim.SGD(shared.parameters(), lr=0.1)
for turn, chunk in enumerate(torch.randn(6, 2, 4, 3)):
    cell.load_state_dict(shared.state_dict())
    if turn % 3 == 0:
        hidden = torch.zeros(4, 3)
    for x in chunk:
        hidden = cell(x, hidden)
    cell.zero_grad()
    hidden.square().mean().backward()
    for own, common in zip(cell.parameters(), shared.parameters()):
        common.grad = own.grad
    optimizer.step()
    hidden = hidden.detach()
