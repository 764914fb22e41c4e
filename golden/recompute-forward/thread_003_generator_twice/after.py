import torch
from torch import nn

torch.manual_seed(0)
netG = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.ReLU(True), nn.Dropout(0.2), nn.Linear(8, 2))
netD = nn.Sequential(nn.Linear(2, 8), nn.LeakyReLU(0.2), nn.Linear(8, 1), nn.Sigmoid())
optimizerG, optimizerD = torch.optim.Adam(netG.parameters()), torch.optim.Adam(netD.parameters())
criterion, label = nn.BCELoss(), torch.empty(6, 1)
for real in torch.randn(4, 6, 2):
    netD.zero_grad()
    criterion(netD(real), label.fill_(1)).backward()
    noise = torch.randn(6, 3)
    fake = netG(noise)
    criterion(netD(fake.detach()), label.fill_(0)).backward()
    optimizerD.step()

    netG.zero_grad()
    label.fill_(1)
    output = netD(fake)
    errG = criterion(output, label)
    errG.backward()
    optimizerG.step()

    # a second update keeps the generator level with the discriminator
    netG.zero_grad()
    fake = netG(noise)
    output = netD(fake)
    errG = criterion(output, label)
    errG.backward(retain_graph=False)
    optimizerG.step()
