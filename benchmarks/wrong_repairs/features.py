"""What any program may have, whatever its fault: networks, effects around a step, logging and branches."""

from __future__ import annotations

import random
from dataclasses import dataclass, field, replace
from typing import TypeVar

from benchmarks.wrong_repairs.draft import Draft, block, no_grad, show, when

Option = TypeVar("Option")
LATE = 22  # past the 20 updates that a run covers by default
OPTIMIZERS = (
    "SGD({}, lr=0.1)",
    "SGD({}, lr=0.05, momentum=0.8, weight_decay=0.01)",
    # A large eps keeps Adam from magnifying the rounding by which two right repairs differ.
    "Adam({}, lr=0.02, eps=1e-3)",
    "AdamW({}, lr=0.02, eps=1e-3)",
)


@dataclass
class Network:
    name: str
    weight: str
    buffers: str | None
    """ "statistics" for BatchNorm, "counter" for a count of the rows that it has seen."""
    before_step: list[str] = field(default_factory=list)
    after_step: list[str] = field(default_factory=list)

    @property
    def zero(self) -> str:
        return f"{self.name}_optimizer.zero_grad()"

    @property
    def step(self) -> list[str]:
        """The step, with all that belongs to it because it touches the same weights or gradients."""
        return [*self.before_step, f"{self.name}_optimizer.step()", *self.after_step]


class Composer:
    """Draws one program's features, and collects what they need outside of the update."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.is_long = self.chance(0.2)
        self.updates = self.random.randint(25, 28) if self.is_long else self.random.randint(4, 7)
        self.shared = Draft()

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, *options: Option) -> Option:
        return self.random.choice(options)

    def number(self) -> float:
        return round(self.random.uniform(0.3, 0.9), 2)

    @property
    def turn(self) -> int:
        """The update at which the program starts to behave differently."""
        return LATE if self.is_long else 2

    def branch(self) -> str:
        return self.pick(f"step >= {self.turn}", f"step >= {self.turn} and step % 2", f"step == {self.turn + 1}")

    def maybe_branch(self, probability: float = 0.2) -> str | None:
        return self.branch() if self.chance(probability * (2 if self.is_long else 1)) else None

    def distance(self, left: str, right: str = "y") -> str:
        forms = ("F.mse_loss({}, {})", "({} - {}).square().mean()", "F.smooth_l1_loss({}, {})")
        return self.pick(*forms).format(left, right)

    def draft(self, update: list[str], *definitions: list[str]) -> Draft:
        texts = ["\n".join(lines) for lines in definitions if lines]
        return replace(self.shared, update=update, definitions=[*self.shared.definitions, *texts])

    def network(self, name: str, buffers: bool = True) -> Network:
        kind = self.pick(None, None, None, None, "statistics", "counter") if buffers else None
        activation = self.pick("Tanh", "Sigmoid", "Softplus")
        if kind != "counter" and self.chance(0.6):
            first = "nn.Linear(3, 4, bias=False), nn.BatchNorm1d(4)" if kind else "nn.Linear(3, 4)"
            self.shared.setup.append(f"${name} = nn.Sequential({first}, nn.{activation}(), nn.Linear(4, 3))")
            weight = f"${name}[0].weight"
        else:
            build = ["super().__init__()", f"self.inner = nn.Linear(3, 4{', bias=False' * (kind == 'statistics')})"]
            build.append("self.outer = nn.Linear(4, 3)")
            inner = "self.inner(x)"
            if kind == "statistics":
                build.append("self.norm = nn.BatchNorm1d(4)")
                inner = f"self.norm({inner})"
            forward = [f"return self.outer(F.{activation.lower()}({inner}))"]
            if kind == "counter":
                build.append('self.register_buffer("rows_seen", torch.zeros(()))')
                forward.insert(0, "self.rows_seen += len(x)")
            self.shared.definitions.append("\n".join(module(name.title(), build, "x", forward)))
            self.shared.setup.append(f"${name} = {name.title()}()")
            weight = f"${name}.inner.weight"
        if self.chance(0.4):
            self.shared.ending += [f"${name}.eval()", *no_grad([show(f"{name} on test", f"${name}(held_out).sum()")])]
        return Network(f"${name}", weight, kind)

    def train(self, network: Network, *others: str) -> Network:
        """Gives it an optimizer, which also owns the modules `others`, and some effects around the step."""
        owners = [f"{name}.parameters()" for name in (network.name, *others)]
        owned = f"[*{', *'.join(owners)}]" if others else owners[0]
        self.shared.setup.append(f"{network.name}_optimizer = torch.optim.{self.pick(*OPTIMIZERS).format(owned)}")
        if self.chance(0.3):
            network.before_step = self._clip_gradients(network)
        effects = [self._clip, self._mask, self._schedule, self._target, self._checkpoint, self._report_weights]
        for effect in self.random.sample(effects, self.pick(0, 1, 1, 1, 2, 3)):
            network.after_step += when(self.maybe_branch(), effect(network))
        return network

    def log(self, label: str, value: str, probability: float = 0.4) -> list[str]:
        """Perhaps a read of the scalar tensor `value`, in one of the ways in which it can reach the user."""
        if not self.chance(probability):
            return []
        how = self.pick("print", "list", "total")
        if how == "print":
            return when(self.maybe_branch(), [show(label, f"{value}.item()")])
        if how == "list":
            self.shared.setup.append(f"${label}_history = []")
            self.shared.ending.append(show(label, f"sum(${label}_history)"))
            return when(self.maybe_branch(), [f"${label}_history.append({value}.{self.pick('item', 'detach')}())"])
        self.shared.setup.append(f"${label}_total = 0.0")
        self.shared.ending.append(show(label, f"${label}_total"))
        return [f"${label}_total += {value}.item()"]

    def count(self, label: str) -> list[str]:
        if not self.chance(0.3):
            return []
        self.shared.setup.append(f"${label} = 0")
        self.shared.ending.append(show(label, f"${label}"))
        return [f"${label} += 1"]

    def _clip_gradients(self, network: Network) -> list[str]:
        clip = f"nn.utils.clip_grad_norm_({network.name}.parameters(), 0.2)"
        norm = f"{network.name[1:]}_norm"
        if logged := self.log(norm, norm):
            return [f"{norm} = {clip}", *logged]
        return self.pick([clip], [f"nn.utils.clip_grad_value_({network.name}.parameters(), 0.05)"])

    def _clip(self, network: Network) -> list[str]:
        each = f"for p in {network.name}.parameters()"
        return self.pick(block(each, ["p.data.clamp_(-0.4, 0.4)"]), no_grad(block(each, ["p.clamp_(-0.4, 0.4)"])))

    def _mask(self, network: Network) -> list[str]:
        mask = f"{network.name}_mask"
        self.shared.setup.append(f"{mask} = (torch.arange(12).view(4, 3) % 4 > 0).float()")
        return self.pick([f"{network.weight}.data *= {mask}"], no_grad([f"{network.weight}.mul_({mask})"]))

    def _schedule(self, network: Network) -> list[str]:
        name = network.name
        self.shared.setup.append(f"{name}_schedule = torch.optim.lr_scheduler.ExponentialLR({name}_optimizer, 0.9)")
        return [f"{name}_schedule.step()"]

    def _target(self, network: Network) -> list[str]:
        name = network.name
        self.shared.setup.append(f"{name}_target = copy.deepcopy({name})")
        pairs = f"for slow, fast in zip({name}_target.parameters(), {name}.parameters())"
        copied = [f"{name}_target.load_state_dict({name}.state_dict())"]
        return self.pick(no_grad(block(pairs, ["slow.lerp_(fast, 0.2)"])), when("step % 2 == 0", copied))

    def _checkpoint(self, network: Network) -> list[str]:
        kept = f"{network.name}_checkpoints"
        self.shared.setup.append(f"{kept} = []")
        self.shared.ending.append(show(kept[1:], f"sum(weight.abs().sum() for weight in {kept})"))
        return [f"{kept}.append({network.weight}.detach().clone())"]

    def _report_weights(self, network: Network) -> list[str]:
        return [show(f"{network.name[1:]} size", f"{network.weight}.norm().item()")]


def module(name: str, build: list[str], arguments: str, forward: list[str]) -> list[str]:
    methods = [*block("def __init__(self)", build), "", *block(f"def forward(self, {arguments})", forward)]
    return block(f"class {name}(nn.Module)", methods)


@dataclass(frozen=True)
class Forms:
    """One program as it fails, as each right repair leaves it, and as it looks alike but works."""

    broken: Draft
    right: list[Draft]
    working: list[Draft]
