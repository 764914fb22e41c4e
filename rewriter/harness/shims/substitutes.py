"""Working replacements for the few names of missing packages whose results matter and are simple."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from . import axes
from .stubs import Stub


class Progress:
    """A progress bar that iterates and shows nothing."""

    def __init__(self, iterable: Iterable[Any] | None = None, *args: Any, total: int | None = None, **options: Any):
        self.iterable = () if iterable is None else iterable
        self.total = total
        self.n = 0

    def __call__(self, iterable: Iterable[Any], *args: Any, **options: Any) -> Progress:
        return Progress(iterable)

    def __iter__(self) -> Iterator[Any]:
        for item in self.iterable:
            yield item
            self.n += 1

    def __len__(self) -> int:
        return len(self.iterable) if self.total is None else self.total  # type: ignore[arg-type]

    def __bool__(self) -> bool:
        return True

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def __getattr__(self, name: str) -> Stub:
        return Stub(f"progress.{name}")

    def update(self, n: int = 1) -> None:
        self.n += n

    def iter(self, iterable: Iterable[Any]) -> Progress:
        return Progress(iterable)

    @staticmethod
    def write(text: object = "", *args: Any, **options: Any) -> None:
        print(text)


class AttributeDict(dict):  # type: ignore[type-arg]
    def __init__(self, items: Any = (), **named: Any) -> None:
        super().__init__()
        for name, value in dict(items, **named).items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = AttributeDict(value) if type(value) is dict else value


def _counted(*bounds: int, **options: Any) -> Progress:
    return Progress(range(*bounds))


def _repeated(count: int, value: Any) -> tuple[Any, ...]:
    return tuple(value) if isinstance(value, (list, tuple)) else (value,) * count


def _plain(text: object, *args: Any, **options: Any) -> str:
    return str(text)


_SUBSTITUTES: dict[str, dict[str, object]] = {
    "alive_progress": {"alive_it": Progress},
    "easydict": {"EasyDict": AttributeDict},
    "einops": {
        "rearrange": axes.rearrange,
        "repeat": axes.rearrange,
        "reduce": axes.reduce,
        "Rearrange": axes.Rearrange,
        "Reduce": axes.Rearrange,
    },
    "fastprogress": {"progress_bar": Progress, "master_bar": Progress},
    "progress": {"Bar": Progress},
    "progressbar": {"progressbar": Progress, "ProgressBar": Progress},
    "rich": {"track": Progress, "print": print},
    "termcolor": {"colored": _plain},
    "timm": {
        "to_2tuple": functools.partial(_repeated, 2),
        "to_3tuple": functools.partial(_repeated, 3),
        "trunc_normal_": torch.nn.init.trunc_normal_,
    },
    "tqdm": {"tqdm": Progress, "tqdm_notebook": Progress, "trange": _counted, "tnrange": _counted},
}


def substitute(module: str, name: str) -> object | None:
    package = module.partition(".")[0]
    if package == "tqdm" and name in ("auto", "autonotebook", "notebook"):
        return __import__(f"tqdm.{name}", fromlist=["tqdm"])
    return _SUBSTITUTES.get(package, {}).get(name)
