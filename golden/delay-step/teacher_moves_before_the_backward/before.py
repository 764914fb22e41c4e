import torch
from torch import nn

torch.manual_seed(0)
student, teacher = nn.Linear(3, 3), nn.Linear(3, 3).requires_grad_(False)
optimizer = torch.optim.SGD(student.parameters(), lr=0.1)
for x in torch.randn(4, 5, 3):
    loss = (teacher(student(x)) - x).square().mean()
    for slow, fast in zip(teacher.parameters(), student.parameters()):
        slow.lerp_(fast.detach(), 0.1)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
