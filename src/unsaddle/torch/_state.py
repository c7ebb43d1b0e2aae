"""The optimizers' settings, seed and stored format.

Counters are Python numbers in the first parameter group, the one place that `load_state_dict`, pickling and
distributed checkpoints all leave intact.
"""

import math
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.distributed as distributed
from torch import Tensor

FORMAT_VERSION = 1
Group = dict[str, Any]


def check_version(groups: list[Group], key: str) -> None:
    """Refuse state in a format that this release does not know. State of a plain torch optimizer has none."""
    version = groups[0].get(key, FORMAT_VERSION)
    if version != FORMAT_VERSION:
        raise ValueError(
            f"this optimizer state has format version {version!r}, but this release of unsaddle reads only version "
            f"{FORMAT_VERSION}: upgrade unsaddle"
        )


def non_negative(name: str, value: Any) -> float:
    """Return a Python float: a NumPy scalar would make the default `torch.load` refuse the checkpoint."""
    try:
        number = float(value)
    except TypeError, ValueError:
        raise TypeError(f"{name} must be a number, got {value!r}") from None
    if not 0 <= number < math.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value!r}")
    return number


def check_settings(group: Group) -> Group:
    """Check and convert, in place, the settings of SGD that a group or the defaults have. torch checks no group's."""
    names = group.keys() & {"lr", "noise", "momentum", "weight_decay"}
    group.update({name: non_negative(name, group[name]) for name in sorted(names)})
    return group


def whole(name: str, value: Any) -> int:
    """Return a Python int."""
    try:
        return operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, got {value!r}") from None


def choose_seed(seed: int | None) -> int:
    """Return the given seed or torch's, without drawing from torch's generator."""
    seed = torch.initial_seed() if seed is None else whole("seed", seed)
    if not 0 <= seed < 2**64:
        raise ValueError(f"seed must be in [0, 2**64), got {seed}")
    return seed


def in_process_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def rank_zeros_seed(seed: int, group: Group) -> int:
    """Replicas share gradients, not weights, so they stay equal only if they all draw the same noise."""
    if not in_process_group():
        return seed
    device = group["params"][0].device if group["params"] else None
    message = torch.tensor(seed - 2**63, device=device)
    distributed.broadcast(message, src=0)
    return int(message) + 2**63


def refuse_sharded(parameters: Iterable[Tensor]) -> None:
    """Each shard would get the same noise, and each rank would see only its part of a stall."""
    for parameter in parameters:
        # By their marks, since importing DTensor and FSDP is slow and not possible in every build of torch.
        if any(hasattr(parameter, mark) for mark in ("device_mesh", "_is_flat_param", "_fsdp_flattened", "ds_id")):
            raise TypeError(
                "sharded parameters (DTensor, FSDP, ZeRO-3) are not supported: use DistributedDataParallel instead"
            )


def refuse_capture() -> None:
    """The steps are counted in Python, so a CUDA graph would replay one draw of noise, and never look for a stall."""
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        raise RuntimeError("this step cannot be captured in a CUDA graph: call it after each replay instead")


def numbered(groups: list[Group]) -> Iterator[tuple[int, Group, Tensor]]:
    """Yield each parameter with its number, which is the one in `state_dict` and does not change with freezing."""
    index = 0
    for group in groups:
        for parameter in group["params"]:
            yield index, group, parameter
            index += 1
