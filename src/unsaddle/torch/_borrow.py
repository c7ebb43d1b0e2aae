"""Borrows the user's model for a measurement, and hands it back as it was found."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from unsaddle._inputs import one_of
from unsaddle._objective.torch_source import twice_differentiable
from unsaddle.torch._draw import generators_restored


def choose(model: Any, params: Any) -> dict[str, nn.Parameter]:
    """The parameters to work on, by name: those of `params` that require a gradient, tied ones once."""
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, got {type(model).__name__}")
    if torch.is_inference_mode_enabled():
        raise ValueError("autograd is off under torch.inference_mode(): call unsaddle outside it")
    named = dict(model.named_parameters())
    for name, parameter in named.items():
        if nn.parameter.is_lazy(parameter) or parameter.is_meta:
            raise ValueError(f"{name} has no values yet: load the model, or run it once")
        if hasattr(parameter, "to_local") or hasattr(parameter, "_is_flat_param"):
            raise TypeError(f"{name} is sharded: load the whole model in one process")
    if params is not None:
        named = _among(named, params, dict(model.named_parameters(remove_duplicate=False)))
    chosen = {name: parameter for name, parameter in named.items() if parameter.requires_grad}
    if not chosen:
        raise ValueError(f"no parameter of {'the model' if params is None else 'params'} requires a gradient")
    for name, parameter in chosen.items():
        if parameter.is_complex():
            raise TypeError(
                f"{name} is complex: leave it out of params, or store it as a real parameter with a last axis of two, "
                "and apply torch.view_as_complex in forward"
            )
    return chosen


def _among(named: dict[str, nn.Parameter], params: Any, aliases: dict[str, nn.Parameter]) -> dict[str, nn.Parameter]:
    if isinstance(params, nn.Module):
        params = params.parameters()
    elif isinstance(params, Mapping):
        params = params.values()
    elif isinstance(params, str | torch.Tensor) or not isinstance(params, Iterable):
        params = [params]
    known, wanted = set(map(id, named.values())), set()
    for item in params:
        item = item[-1] if isinstance(item, tuple) else item
        item = aliases[one_of(item, aliases, "parameter")] if isinstance(item, str) else item
        if id(item) not in known:
            raise ValueError(f"params must hold the model's own parameters or their names, got a {type(item).__name__}")
        wanted.add(id(item))
    return {name: parameter for name, parameter in named.items() if id(parameter) in wanted}


def inner(model: Any) -> Any:
    """The model without a data-parallel wrapper, whose hooks allow no gradient but their own."""
    return model.module if isinstance(model, nn.parallel.DistributedDataParallel | nn.DataParallel) else model


def choose_writable(model: Any, params: Any) -> dict[str, nn.Parameter]:
    """`choose`, but refuses parameters that would round a move away, or that other processes hold copies of."""
    if isinstance(model, nn.parallel.DistributedDataParallel) and model.process_group.size() > 1:
        raise TypeError("replicas would move apart: pass model.module on one rank, then broadcast its parameters")
    chosen = choose(inner(model), params)
    for name, parameter in chosen.items():
        if parameter.dtype.itemsize < 4:
            raise TypeError(f"{name} is {parameter.dtype}, which would round the step away: call model.float() first")
    return chosen


def write(chosen: dict[str, nn.Parameter], values: dict[str, torch.Tensor]) -> None:
    with torch.no_grad():
        for name, parameter in chosen.items():
            parameter.copy_(values[name])


def widen(tensor: Any, dtype: torch.dtype) -> Any:
    """A floating-point tensor in at least the precision of `dtype`; anything else as it is."""
    narrow = isinstance(tensor, torch.Tensor) and tensor.is_floating_point() and tensor.itemsize < dtype.itemsize
    return tensor.to(dtype) if narrow else tensor


def _make_plain(table: nn.Embedding | nn.EmbeddingBag, stack: ExitStack) -> None:
    """Have an embedding give the loss's own gradient, and write nothing to the user's weights."""
    stack.callback(setattr, table, "scale_grad_by_freq", table.scale_grad_by_freq)
    table.scale_grad_by_freq = False
    if table.max_norm is not None:  # each lookup shortens its rows in place
        for parameter in table.parameters():
            parameter.data = parameter.data.clone()


@contextmanager
def borrowed(model: nn.Module) -> Iterator[None]:
    """The model in evaluation mode, with every operation in its plain form.

    Inside, a tensor may be given other `.data` of its type, so that the user's own storage is never written to. It
    keeps its identity: tied weights, and a loss that holds on to a parameter, follow along.
    """
    with ExitStack() as stack:
        for module in model.modules():
            # Not module.eval(): some adapters merge their weights in it. Hooks such as pruning's set plain tensors.
            plain = {name: item for name, item in vars(module).items() if isinstance(item, torch.Tensor)}
            for name, item in {"training": module.training, **plain, **dict(module._buffers.items())}.items():
                stack.callback(setattr, module, name, item)
            module.training = False
        for tensor in (*model.parameters(), *model.buffers()):
            stack.callback(setattr, tensor, "data", tensor.data)
        for module in model.modules():
            if isinstance(module, nn.Embedding | nn.EmbeddingBag):
                _make_plain(module, stack)
        for buffer in model.buffers():
            buffer.data = buffer.data.clone()
        stack.enter_context(generators_restored())
        stack.enter_context(twice_differentiable())
        for kind in {parameter.device.type for parameter in model.parameters()}:
            stack.enter_context(torch.autocast(kind, enabled=False))
        if any(isinstance(module, nn.RNNBase) for module in model.modules()):  # cuDNN's has no backward in this mode
            stack.callback(setattr, torch.backends.cudnn, "enabled", torch.backends.cudnn.enabled)
            torch.backends.cudnn.enabled = False
        if "torch._dynamo" in sys.modules:  # nothing is compiled without it, and importing it takes seconds
            stack.enter_context(torch.compiler.set_stance("force_eager"))
        yield


@contextmanager
def widened(model: nn.Module, dtype: torch.dtype) -> Iterator[dict[torch.Tensor, torch.Tensor]]:
    """The model with stand-ins of `dtype` for its narrower tensors; yields the stand-in of each.

    Changing the type of a parameter itself would cut the hooks by which data-parallel training averages its gradient.
    """
    stand_ins: dict[torch.Tensor, torch.Tensor] = {}
    tables: list[Any] = [table for module in model.modules() for table in (module._parameters, module._buffers)]
    with ExitStack() as stack:
        for table in tables:
            for name, tensor in list(table.items()):
                if tensor not in stand_ins and (wide := widen(tensor, dtype)) is not tensor:
                    is_parameter = isinstance(tensor, nn.Parameter)
                    stand_ins[tensor] = nn.Parameter(wide.detach(), tensor.requires_grad) if is_parameter else wide
                if tensor in stand_ins:
                    stack.callback(table.__setitem__, name, tensor)
                    table[name] = stand_ins[tensor]
        yield stand_ins
