"""Switches off, for a trace, what changes how a program runs but not what it means.

The edited program is also run with these features on.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
import torch.utils.checkpoint
from torch.utils._pytree import tree_flatten, tree_map_only, tree_unflatten

from ..trace.graph import Graph, node_of
from ..trace.operations import WritesInBackward
from ..trace.tensors import address, pass_on, tensors_in, unseen

if TYPE_CHECKING:
    from ..trace.tracer import Tracer

library: Any = torch  # whose functions are replaced here


class Features:
    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._depth = 0
        self.switched_off: dict[str, None] = {}

    def install(self) -> None:
        self._without_checkpoints()
        self._without_compiling()
        self._without_scripting()
        self._without_transforms()
        self._with_saves_on_ctx()
        self._with_writes_in_backwards()

    def _note(self, feature: str) -> None:
        self.switched_off[feature] = None

    def _without_checkpoints(self) -> None:
        def directly(function: Callable[..., Any], keeps_random_state: bool, *args: Any) -> Any:
            self._note("checkpointing")
            return function(*args)

        library.utils.checkpoint.CheckpointFunction.apply = staticmethod(directly)
        hooks = library.autograd.graph.saved_tensors_hooks  # the other kind of checkpoint is made of these
        hooks.__enter__ = lambda hook: self._note("checkpointing" if "heckpoint" in repr(hook) else "offloading")
        hooks.__exit__ = lambda *_: None

    def _without_compiling(self) -> None:
        compile_ = torch.compile

        @functools.wraps(compile_)
        def compiling(*args: Any, **kwargs: Any) -> Any:
            self._note("torch.compile")
            if hasattr(torch.compiler, "set_stance"):  # it keeps the wrapper, and with it the names in a state_dict
                torch.compiler.set_stance("force_eager")
            else:
                kwargs["disable"] = True
            return compile_(*args, **kwargs)

        library.compile = compiling

    def _without_scripting(self) -> None:
        script, stacks = torch.jit.script, self._tracer.stacks

        @functools.wraps(script)
        def scripting(thing: Any, optimize: Any = None, _frames_up: int = 0, *args: Any, **kwargs: Any) -> Any:
            is_module = isinstance(thing, torch.nn.Module)
            is_own_function = inspect.isfunction(thing) and stacks.file(thing.__code__.co_filename)
            if not (is_module or is_own_function) or _is_called_by_torch():
                return script(thing, optimize, _frames_up + 1, *args, **kwargs)
            self._note("TorchScript")
            if is_module and not hasattr(thing, "save"):
                type(thing).save = lambda module, *rest, **more: script(module).save(*rest, **more)
            return thing

        library.jit.script = scripting
        meta, script_method = type(library.jit.ScriptModule), library.jit.script_method
        declare = meta.__init__

        def method(function: Any) -> Any:
            return function if stacks.file(function.__code__.co_filename) else script_method(function)

        def declaring(kind: Any, name: str, bases: Any, members: dict[str, Any]) -> None:
            declare(kind, name, bases, members)
            if stacks.file(sys._getframe(1).f_code.co_filename):
                self._note("TorchScript")
                kind.__init__ = kind.__init__.__wrapped__  # the wrapper compiles each instance

        library.jit.script_method, meta.__init__ = method, declaring

    def _without_transforms(self) -> None:
        """`grad` is taken by plain autograd. The other transforms refuse hooks, and run unseen."""
        graph, func = library.autograd.graph, library.func
        refusing_hooks, real = graph.disable_saved_tensors_hooks, func.grad_and_value

        @contextlib.contextmanager
        def untraced(*args: Any, **kwargs: Any) -> Iterator[None]:
            with self._unseen(), refusing_hooks(*args, **kwargs):
                yield

        def grad_and_value(function: Callable[..., Any], argnums: Any = 0, has_aux: bool = False) -> Any:
            def differentiating(*args: Any, **kwargs: Any) -> Any:
                if library._C._functorch.peek_interpreter_stack() is not None:
                    return real(function, argnums, has_aux)(*args, **kwargs)
                self._note("torch.func")
                return _differentiate(functools.partial(function, **kwargs), list(args), argnums, has_aux)

            return differentiating

        def grad(function: Callable[..., Any], argnums: Any = 0, has_aux: bool = False) -> Any:
            def differentiating(*args: Any, **kwargs: Any) -> Any:
                gradients, result = grad_and_value(function, argnums, has_aux)(*args, **kwargs)
                return (gradients, result[1]) if has_aux else gradients

            return differentiating

        graph.disable_saved_tensors_hooks, func.grad_and_value, func.grad = untraced, grad_and_value, grad

    @contextlib.contextmanager
    def _unseen(self) -> Iterator[None]:
        operations, is_outermost = self._tracer.operations, not self._depth
        was_paused, operations.is_paused = operations.is_paused, True
        self._depth += 1
        if is_outermost:
            library._C._autograd._pop_saved_tensors_default_hooks()
        try:
            yield
        finally:
            self._depth -= 1
            operations.is_paused = was_paused
            if is_outermost:
                self._tracer.snapshots.install()

    def _with_saves_on_ctx(self) -> None:
        """`ctx.y = y` saves a tensor too, but torch never checks it."""
        apply, tracer = library.autograd.Function.apply.__func__, self._tracer

        def applying(kind: type, *args: Any, **kwargs: Any) -> Any:
            snapshots, stack = tracer.snapshots, tracer.stacks.capture()
            with snapshots.during(stack):
                result = apply(kind, *args, **kwargs)
                with unseen():
                    results = list(tensors_in([result]))
                    nodes = (node for node in map(node_of, results) if getattr(node, "_forward_cls", None) is kind)
                    for node in () if self._depth else dict.fromkeys(nodes):
                        snapshots.adopt_attributes(node)
                    for saved in snapshots.fresh:
                        saved.is_result = saved.live is not None and address(saved.live) in map(address, results)
            tracer.timeline.claim(stack)
            return result

        library.autograd.Function.apply = classmethod(applying)

    def _with_writes_in_backwards(self) -> None:
        node = library.autograd.function.BackwardCFunction

        def watched(apply: Callable[..., Any]) -> Callable[..., Any]:
            def applying(*args: Any) -> Any:
                with library._C._EnableTorchFunction(), WritesInBackward(self._tracer):
                    return pass_on(apply, *args)

            return applying

        for name in {"apply", "apply_boxed"} & vars(node).keys():
            setattr(node, name, watched(getattr(node, name)))


def _is_called_by_torch() -> bool:
    caller = inspect.stack(0)[2].frame
    return bool(caller.f_globals.get("__name__", "").startswith("torch."))


def _differentiate(function: Callable[..., Any], args: list[Any], argnums: Any, has_aux: bool) -> tuple[Any, Any]:
    positions = (argnums,) if isinstance(argnums, int) else tuple(argnums)
    given, layout = tree_flatten(tuple(args[position] for position in positions))
    is_recording = torch.is_grad_enabled()
    with torch.enable_grad():
        inputs = [t.view_as(t) if t.requires_grad and is_recording else t.detach().requires_grad_() for t in given]
        for position, argument in zip(positions, tree_unflatten(inputs, layout)):
            args[position] = argument
        result = pass_on(function, *args)
        value = result[0] if has_aux else result
        is_nested = is_recording and not {*map(id, Graph([value]).leaves())} <= {*map(id, inputs)}
        found = pass_on(
            functools.partial(torch.autograd.grad, create_graph=is_nested, allow_unused=True), value, inputs
        )
    gradients = tree_unflatten([torch.zeros_like(t) if g is None else g for t, g in zip(inputs, found)], layout)
    result = result if is_nested else tree_map_only(torch.Tensor, torch.Tensor.detach, result)
    return gradients[0] if isinstance(argnums, int) else gradients, result
