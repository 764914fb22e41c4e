from torch import nn


class Fading(nn.Linear):
    def forward(self, x, gain):
        y = super().forward(x) * gain
        gain *= 0.5  # number
        return y, gain
