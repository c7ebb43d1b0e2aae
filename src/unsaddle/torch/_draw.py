"""One fixed draw of the user's batches, which can be read again and again."""

import copy
import dataclasses
import io
import math
import pickle
import random
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

import numpy as np
import torch

from unsaddle._inputs import count, number

# A loader's batches are stored, because no seed replays a generator, persistent workers or a private augmentation.
IN_MEMORY_BYTES = 2**24
MOST_BYTES = 2**33
MOST_BATCHES = 100_000

Weigh = Callable[[Any], Any]


class Batch(NamedTuple):
    load: Callable[[], Any]
    weight: float
    entries: int  # of all its arrays, a measure of its cost
    seed: int  # for whatever the loss draws at random


def seed_generators(seed: int) -> None:
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)


@contextmanager
def generators_restored() -> Iterator[None]:
    with ExitStack() as stack:
        devices = range(torch.cuda.device_count() * torch.cuda.is_initialized())
        stack.enter_context(torch.random.fork_rng(devices))
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        stack.callback(random.setstate, random.getstate())
        yield


def map_arrays(change: Callable[[Any], Any], batch: Any) -> Any:
    """The batch in new containers, with `change` applied to each tensor and array."""
    if isinstance(batch, torch.Tensor | np.ndarray):
        return change(batch)
    if isinstance(batch, Mapping):
        copied: Any = copy.copy(batch) if hasattr(batch, "__setitem__") else {}
        for key, item in batch.items():
            copied[key] = map_arrays(change, item)
        return copied
    if type(batch) in (list, tuple) or hasattr(batch, "_make"):
        return getattr(batch, "_make", type(batch))([map_arrays(change, item) for item in batch])
    if names := _fields(batch):
        copied = copy.copy(batch)
        for name in names:
            object.__setattr__(copied, name, map_arrays(change, getattr(batch, name)))  # it may be frozen
        return copied
    return batch


def _fields(batch: Any) -> list[str]:
    """The names of a record's entries; none for any other object."""
    if dataclasses.is_dataclass(type(batch)):
        return [field.name for field in dataclasses.fields(batch) if hasattr(batch, field.name)]
    return list(vars(batch)) if isinstance(batch, SimpleNamespace) else []


def _shapes(batch: Any) -> list[tuple[int, ...]]:
    found: list[tuple[int, ...]] = []
    map_arrays(lambda array: found.append(tuple(array.shape)), batch)
    return [shape for shape in found if shape]


def _examples(batch: Any) -> int:
    shapes = _shapes(batch)
    return shapes[0][0] if shapes else len(_first_column(batch))


def _first_column(batch: Any) -> list[Any]:
    """The examples of a batch without arrays, such as texts that the loss tokenizes. Failing that, it is one."""
    if isinstance(batch, Mapping):
        columns = list(batch.values())
    else:
        columns = list(batch) if isinstance(batch, tuple) else [getattr(batch, name) for name in _fields(batch)]
    return next((column for column in (batch, *columns) if isinstance(column, list)), [batch])


def _tensor(raw: np.ndarray, dtype: torch.dtype, shape: torch.Size, device: torch.device) -> torch.Tensor:
    return torch.from_numpy(raw).view(dtype).reshape(shape).to(device)


class _Pickler(pickle.Pickler):
    def reducer_override(self, item: Any) -> Any:
        # Torch's own pickle of a slice holds the whole data set that it was cut from.
        if type(item) is not torch.Tensor or item.layout != torch.strided or item.is_nested or not item.numel():
            return NotImplemented
        raw = torch.empty(item.shape, dtype=item.dtype).copy_(item.detach()).reshape(-1).view(torch.uint8)
        return _tensor, (raw.numpy(), item.dtype, item.shape, item.device)


def _read(file: IO[bytes], place: int, length: int) -> Any:
    file.seek(place)
    return pickle.loads(file.read(length))


def _store(batch: Any, file: IO[bytes], expected: float) -> Callable[[], Any]:
    buffer = io.BytesIO()
    try:
        _Pickler(buffer, protocol=5).dump(batch)
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise TypeError(f"a batch cannot be stored ({error}): pass the batches in a list") from error
    place, length = file.tell(), buffer.tell()
    if place + length > MOST_BYTES or (place == 0 and expected * length > MOST_BYTES):
        raise ValueError(f"the batches take more than {MOST_BYTES / 2**30:g} GiB: set max_batches")
    file.write(buffer.getbuffer())
    return partial(_read, file, place, length)


def _check(data: Any, name: str) -> None:
    # The inputs and targets of one batch, unlike a run of batches, are arrays of different kinds.
    arrays = isinstance(data, list | tuple) and all(isinstance(item, torch.Tensor) for item in data)
    one_batch = arrays and len({(item.ndim, item.dtype) for item in data}) > 1
    # A list of two may also be batches of sequences with different lengths; a tuple is how people write (X, y).
    one_batch |= arrays and type(data) is tuple and len(data) == 2 and data[0].shape[1:] != data[1].shape[1:]
    if one_batch or isinstance(data, torch.Tensor | np.ndarray | Mapping | str):
        raise TypeError(f"{name} must yield batches, and this looks like one batch: pass [batch]")
    if isinstance(data, torch.utils.data.Dataset) and not isinstance(data, Iterable):
        raise TypeError(f"{name} must yield batches, and a Dataset yields examples: wrap it in a DataLoader")
    if not isinstance(data, Iterable):
        raise TypeError(f"{name} must be a DataLoader, list or other iterable of batches, got {type(data).__name__}")


def _describe(load: Callable[[], Any], batch: Any, weigh: Weigh | None, seed: int) -> Batch:
    weight = (weigh or _examples)(batch)
    if isinstance(weight, torch.Tensor | np.ndarray) and math.prod(weight.shape) == 1:
        weight = weight.item()
    if number(weight, "a batch's weight") == math.inf:
        raise ValueError("a batch's weight must be finite")
    return Batch(load, float(weight), sum(map(math.prod, _shapes(batch))), seed)


def draw(
    stack: ExitStack, data: Any, weigh: Weigh | None, max_batches: Any, rng: np.random.Generator, name: str = "data"
) -> list[Batch]:
    """Read `data` once. The batches can be loaded until `stack` closes; those of weight zero are left out."""
    _check(data, name)
    if weigh is not None and not callable(weigh):
        raise TypeError(f"weight must be a function of a batch, got {type(weigh).__name__}")
    most = min(count(max_batches, "max_batches", math.inf, positive=True), MOST_BATCHES + 1)
    endless = isinstance(getattr(data, "dataset", None), torch.utils.data.IterableDataset)
    expected = min(len(data), most) if isinstance(data, Sized) and not endless else 0
    samplers = (getattr(data, "sampler", None), getattr(getattr(data, "batch_sampler", None), "sampler", None))
    for owner in (data, *samplers):
        if isinstance(generator := getattr(owner, "generator", None), torch.Generator):
            stack.callback(generator.set_state, generator.get_state())
    file = stack.enter_context(tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES))  # noqa: SIM115
    seed_generators(int(rng.integers(2**32)))
    batches: list[Batch] = []
    for index, batch in enumerate(islice(data, int(most))):
        if max(expected, index + 1) > MOST_BATCHES:
            raise ValueError(f"{name} has more than {MOST_BATCHES:,} batches: set max_batches")
        load = partial(data.__getitem__, index) if isinstance(data, list | tuple) else _store(batch, file, expected)
        batches.append(_describe(load, batch, weigh, int(rng.integers(2**32))))
    if not any(batch.weight for batch in batches):
        raise ValueError(f"{name} has no batches" + " of positive weight" * bool(batches))
    return [batch for batch in batches if batch.weight]


def cut(batch: Batch, parts: int, weigh: Weigh | None) -> list[Batch]:
    """The batch's examples dealt out at random to `parts` smaller batches, or as many as there are examples."""
    size = _examples(batch.load())
    parts, order = min(parts, size), np.random.default_rng(batch.seed).permutation(size)

    def load(first: int) -> Any:
        rows = np.sort(order[first::parts])
        return map_arrays(lambda array: array[rows] if array.shape[:1] == (size,) else array, batch.load())

    pieces = (_describe(partial(load, k), load(k), weigh, (batch.seed + k) % 2**32) for k in range(parts))
    return [piece for piece in pieces if piece.weight]


def join(batches: list[Batch]) -> Batch:
    """All the examples in one batch. Whatever is not a tensor with a first axis comes from the first batch."""
    columns: list[list[Any]] = [[] for _ in batches]
    for arrays, batch in zip(columns, batches, strict=True):
        map_arrays(arrays.append, batch.load())
    joined = (torch.cat(arrays) if arrays[0].ndim else arrays[0] for arrays in zip(*columns, strict=True))
    whole = map_arrays(lambda _: next(joined), batches[0].load())
    weight, entries = sum(batch.weight for batch in batches), sum(batch.entries for batch in batches)
    return Batch(lambda: whole, weight, entries, batches[0].seed)
