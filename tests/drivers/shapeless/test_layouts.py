"""One fault, a generator's loss through a stepped critic, in the ways that projects are put together."""

import textwrap

import pytest

UPDATE = """
score = self.critic(self.generator(self.real))
for_critic.zero_grad()
score.mean().backward(retain_graph=True)
for_critic.step()
for_generator.zero_grad()
{backward}  # suspect
for_generator.step()
"""


def update(backward="(-score).mean().backward()"):
    return textwrap.indent(UPDATE.format(backward=backward), " " * 8)


MODEL = f"""
import torch
from torch import nn

class Gan:
    def __init__(self, options):
        self.__dict__.update(options)
        self.generator, self.critic = (nn.DataParallel(nn.Conv2d(self.width, 3, 3)) for _ in range(2))

    def make_optimizers(self):
        self.pair = [torch.optim.Adam(net.parameters(), self.rate) for net in (self.generator, self.critic)]

    def set_input(self, batch):
        self.real = batch["image"].to(self.device)

    def optimize(self):
        for_generator, for_critic = self.pair
{update()}

class Baseline(Gan):
    def optimize(self):
        pass
"""

SCRIPT = """
import argparse, importlib, json, multiprocessing, data
parser = argparse.ArgumentParser()
parser.add_argument("--model", default="Baseline")
args = parser.parse_args()

def work(rank):
    model = {selection}(json.load(open("options.json")))
    model.make_optimizers()
    for batch in data.loader(rank):
        model.set_input(batch)
        model.optimize()

{start}
"""

LIGHTNING = f"""
import lightning, torch

class Gan(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.save_hyperparameters()
        self.generator, self.critic = torch.nn.Linear(4, self.hparams.width), torch.nn.Linear(self.hparams.width, 1)

    def configure_optimizers(self):
        return [torch.optim.Adam(net.parameters()) for net in (self.generator, self.critic)], []

    def training_step(self, batch, batch_idx):
        self.real, _ = batch
        for_generator, for_critic = self.optimizers()
{update("self.manual_backward(-score.mean())")}
"""


def with_script(selection, start="work(0)"):
    return {"nets/gan.py": MODEL, "train.py": SCRIPT.format(selection=selection, start=start)}


MODULE = 'importlib.import_module("nets.gan")'
WORKER = "multiprocessing.Process(target=work, args=(0,)).start()"
LAYOUTS = {
    "a class selected by an option": (with_script(f"getattr({MODULE}, args.model)"), ""),
    "a class looked up in a module": (with_script(f"{MODULE}.__dict__[args.model]"), ""),
    "a worker process": (with_script(f"{MODULE}.Gan", WORKER), ""),
    "a class whose caller would set it up": ({"nets/gan.py": MODEL}, "Gan.optimize"),
    "a Lightning module": ({"gan.py": LIGHTNING}, "Gan.training_step"),
}


@pytest.mark.parametrize(("files", "entry"), LAYOUTS.values(), ids=LAYOUTS)
def test_the_fault_is_reproduced_and_its_repair_verified(drive, files, entry):
    driven = drive(files)
    assert driven.driver.program.payload["scope"] == entry
    assert "inplace operation" in driven.run().failure.message
    recomputed = "        score = self.critic(self.generator(self.real))\n        for_generator.zero_grad()"
    assert len(driven.verify(("        for_generator.zero_grad()", recomputed)).parameters) == 4
