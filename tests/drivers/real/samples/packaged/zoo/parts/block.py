from absent_framework import BaseBlock, registry
from einops import rearrange
from torch import nn


@registry.register("block")
class Block(BaseBlock):
    def __init__(self, width, heads):
        super().__init__(init_cfg=None)
        self.project = nn.Linear(width, width)
        self.heads = heads

    def forward(self, x):
        weights = rearrange(self.project(x), "b t (h d) -> b h t d", h=self.heads).softmax(-1)
        weights *= 2  # package
        return weights
