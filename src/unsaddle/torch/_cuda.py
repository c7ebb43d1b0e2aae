"""Hands tensors on CUDA to the Triton kernels, many to a launch. What those cannot take is left to the caller."""

import struct
import warnings
from collections import defaultdict
from collections.abc import Sequence
from functools import cache, lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unsaddle.torch._kernel import CHUNK, Stream, step_key

Job = tuple[int, Tensor, Tensor, Tensor | None]  # a parameter's number, its weights, gradient and velocity

_PLAIN = (Tensor, torch.nn.Parameter)  # a subclass may keep its entries elsewhere
FLOATS = frozenset((torch.float16, torch.bfloat16, torch.float32, torch.float64))
_STRIDED = torch.strided
_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
_OLDEST_TRITON = (3, 6)  # that has run these kernels; their direct launch differs between versions
_OLDEST_CARD = (8, 0)  # that Triton supports


@cache
def kernels(device: torch.device) -> Any:
    """Return the module `_triton`, or None if it does not run on this device."""
    if device.type != "cuda" or not torch.version.cuda or not find_spec("triton"):
        return None
    if torch.cuda.get_device_capability(device) < _OLDEST_CARD:
        return None
    try:
        if tuple(map(int, import_module("triton").__version__.split(".")[:2])) < _OLDEST_TRITON:
            return None
        from unsaddle.torch import _triton

        with torch.cuda.device(device):
            _triton.fill_normal[(1,)](
                torch.empty(_triton.TILE, dtype=torch.float32, device=device), 0, 0, 0, **_triton.OPTIONS
            )
    except Exception as error:  # it needs a C compiler, Python's headers and a cache that it can write to
        warnings.warn(f"Triton does not work here, so unsaddle's steps are slower: {error}", stacklevel=1)
        return None
    return _triton


def normal(source: Stream, chunk: int, count: int, device: torch.device) -> Tensor:
    """Return the first `count` standard normal numbers of a chunk."""
    module = kernels(device)
    tiles = -(-count // module.TILE)
    out = torch.empty(tiles * module.TILE, dtype=torch.float32, device=device)
    with torch.cuda.device(device):
        module.fill_normal[(tiles,)](out, step_key(source), source[3], chunk * CHUNK, **module.OPTIONS)
    return out[:count]


def _upload(numbers: Any, device: torch.device) -> Tensor:
    """Copy without waiting for the work that the device has queued."""
    return torch.from_numpy(np.array(numbers, np.int64)).pin_memory().to(device, non_blocking=True)


@lru_cache(maxsize=64)
def _tiles(sizes: tuple[int, ...], tile: int, device: torch.device, _queue: int) -> tuple[Tensor, Any]:
    """Return each tile's row and its place in that row's tensor, and the first tile of each row."""
    counts = -(-np.array(sizes) // tile)
    rows, firsts = np.repeat(np.arange(len(sizes)), counts), np.cumsum(counts) - counts
    return _upload(np.stack([rows, np.arange(len(rows)) - firsts[rows]], axis=1), device), firsts


@lru_cache(maxsize=64)
def _table(cells: tuple[int, ...], device: torch.device, _queue: int) -> Tensor:
    """Gradients mostly come back at the same addresses. Only the CUDA stream that made a copy may use it."""
    return _upload(cells, device)


def _arguments(cells: list[int], sizes: list[int], tile: int, device: torch.device) -> tuple[Tensor, Tensor, Any]:
    queue = torch._C._cuda_getCurrentRawStream(device.index)
    return _table(tuple(cells), device, queue), *_tiles(tuple(sizes), tile, device, queue)


def _alike(first: Tensor, second: Tensor, card: int) -> bool:
    """Tell whether both are plain arrays of one size and float type on this card. The kernels check nothing."""
    return (
        type(first) in _PLAIN
        and type(second) in _PLAIN
        and first.layout is second.layout is _STRIDED
        and first.dtype is second.dtype in FLOATS
        and first.get_device() == card == second.get_device()
        and first.nbytes == second.nbytes
    )


def _channels_last(first: Tensor, second: Tensor) -> bool:
    """Tell whether both have the layout of fast convolutions, where the kernel finds an entry in 32 bits."""
    order = _CHANNELS_LAST.get(first.ndim)
    return (
        order is not None
        and first.is_contiguous(memory_format=order)
        and second.is_contiguous(memory_format=order)
        and first.shape == second.shape
        and first.numel() < 2**31
    )


@lru_cache(maxsize=64)
def _prepared_update(cells: tuple[int, ...], variant: tuple[Any, ...], device: torch.device, queue: int) -> Any:
    """Return the launch as a function of key and settings. Triton's own dispatch takes as long as a step of SGD."""
    module, card = kernels(device), device.index
    table, (tiles, _) = _upload(cells, device), _tiles(cells[3::7], module.TILE, device, queue)
    constants, grid = (module.TYPES[variant[0]], *variant[1:]), (tiles.shape[0], 1, 1)
    with torch.cuda.device(card):
        run = _compiled_update(constants, device)[grid]

    def launch(*numbers: int) -> None:
        if torch._C._cuda_getDevice() == card:
            run(table, tiles, *numbers, *constants, stream=queue)
        else:
            with torch.cuda.device(card):
                run(table, tiles, *numbers, *constants, stream=queue)

    return launch


@cache
def _compiled_update(constants: tuple[Any, ...], device: torch.device) -> Any:
    return kernels(device).noisy_update.warmup(
        torch.int64, torch.int64, *[0] * 5, *constants, grid=(1,), **kernels(device).OPTIONS
    )


def noisy_update(jobs: list[Job], source: Stream, settings: tuple[float, ...]) -> list[Job]:
    """Take a step of noisy SGD, and return the jobs that are left undone. The stream may be that of any tensor."""
    device = jobs[0][1].device
    if not kernels(device):
        return jobs
    card, left = device.index, []
    row_major: dict[torch.dtype, list[int]] = defaultdict(list)
    channels_last: dict[torch.dtype, list[int]] = defaultdict(list)
    for job in jobs:
        number, weights, gradient, velocity = job
        alike = _alike(weights, gradient, card) and (velocity is None or _alike(weights, velocity, card))
        if (
            alike
            and weights.is_contiguous()
            and gradient.is_contiguous()
            and (velocity is None or velocity.is_contiguous())
        ):
            launches, channels, pixels = row_major, 1, 1
        elif alike and _channels_last(weights, gradient) and (velocity is None or _channels_last(weights, velocity)):
            launches, channels, pixels = channels_last, weights.shape[1], weights.shape[2:].numel()
        else:
            left.append(job)
            continue
        if size := weights.numel():
            moving = 0 if velocity is None else velocity.data_ptr()
            launches[weights.dtype] += weights.data_ptr(), gradient.data_ptr(), moving, size, number, channels, pixels
    numbers = step_key(source), *struct.unpack("4q", struct.pack("4d", *settings))
    for launches in (row_major, channels_last):
        for dtype, cells in launches.items():
            queue = torch._C._cuda_getCurrentRawStream(card)
            variant = dtype, cells[2] != 0, dtype.itemsize < 4 and settings[1] > 0, launches is channels_last
            _prepared_update(tuple(cells), variant, device, queue)(*numbers)
    return left


def sums(pairs: Sequence[tuple[Tensor, Tensor | None]]) -> dict[int, Any]:
    """Return the sum and the sum of squares of each `tensor - origin` that the kernel can take, by its place."""
    launches: dict[tuple[torch.device, torch.dtype], dict[int, tuple[int, ...]]] = defaultdict(dict)
    for place, (tensor, origin) in enumerate(pairs):
        other = tensor if origin is None else origin
        if not (tensor.is_cuda and _alike(tensor, other, tensor.get_device()) and (size := tensor.numel())):
            continue
        if (tensor.is_contiguous() and other.is_contiguous()) or _channels_last(tensor, other):
            row = tensor.data_ptr(), 0 if origin is None else origin.data_ptr(), size
            launches[tensor.device, tensor.dtype][place] = row
    found: dict[int, Any] = {}
    for (device, dtype), rows in launches.items():
        if module := kernels(device):
            cells = [cell for row in rows.values() for cell in row]
            with torch.cuda.device(device.index):
                table, tiles, firsts = _arguments(cells, cells[2::3], module.SUMMED_TILE, device)
                out = torch.empty(tiles.shape, dtype=torch.float64, device=device)
                module.sums[(tiles.shape[0],)](table, tiles, out, module.TYPES[dtype], **module.OPTIONS)
            # Added up here in a fixed order, which atomic additions would not have.
            with np.errstate(all="ignore"):
                found.update(zip(rows, np.add.reduceat(out.cpu().numpy(), firsts).tolist(), strict=True))
    return found
