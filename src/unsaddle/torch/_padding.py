"""The padding rows of embeddings, which the loss may feel although autograd gives them no gradient."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from torch import Tensor, nn

_SAME_GRADIENT = 1e-4  # a share of the row's gradient, above the rounding of single precision


class Row(NamedTuple):
    place: int  # of its table among the parameters
    number: int
    values: Tensor


def constant_rows(model: nn.Module, parameters: list[Tensor], gradient: Callable[[], Sequence[Tensor]]) -> list[Row]:
    """The padding rows that must stay as they are. `gradient` gives that of each parameter, at a generic point.

    Training does not follow the loss along such a row, so it would not undo a move either. A row is left to vary only
    if it has a gradient from elsewhere, such as a penalty or a tied output layer, and that is its whole gradient.
    """
    places = {id(parameter): place for place, parameter in enumerate(parameters)}
    rows, lookups = [], []
    for module in model.modules():
        if isinstance(module, nn.Embedding | nn.EmbeddingBag) and module.padding_idx is not None:
            place = places.get(id(module._parameters.get("weight")))
            if place is not None:
                rows.append(Row(place, module.padding_idx, parameters[place].data[module.padding_idx].clone()))
                if isinstance(module, nn.Embedding):  # a bag leaves its padding out of the value too
                    lookups.append(module)
    if not rows:
        return []
    given = _entries(gradient(), rows)
    if not any(slope.any() for slope in given):
        return rows
    with ExitStack() as stack:
        for lookup in lookups:
            stack.callback(setattr, lookup, "padding_idx", lookup.padding_idx)
            lookup.padding_idx = None
        whole = _entries(gradient(), rows)
    return [
        row
        for row, part, slope in zip(rows, given, whole, strict=True)
        if not (slope - part).norm() < _SAME_GRADIENT * part.norm()
    ]


def _entries(tensors: Sequence[Tensor], rows: list[Row]) -> list[Tensor]:
    return [tensors[row.place][row.number].clone() for row in rows]


def restore(point: Sequence[Tensor], rows: list[Row]) -> None:
    """Give the rows their own values again, in place."""
    for row in rows:
        point[row.place][row.number] = row.values


def without(direction: Sequence[Tensor], rows: list[Row]) -> list[Tensor]:
    """The direction with zeros in the rows."""
    tensors = list(direction)
    for place, number, _ in rows:
        tensors[place] = tensors[place].to_dense().clone()
        tensors[place][number] = 0
    return tensors
