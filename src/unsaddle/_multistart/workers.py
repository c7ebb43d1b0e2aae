"""Spreads chunks of starts over this process, joblib's processes or an executor, and outlives dead workers."""

import math
from collections.abc import Callable, Generator
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import closing
from numbers import Integral
from pickle import PicklingError
from typing import Any

import joblib

from .._objective import Array
from .._objective.batched import rows_in_cache
from .job import Job
from .table import Table

# Each costs a new pool of processes. After this many in a row, lost starts are recorded and no longer tried again.
_MOST_DEATHS = 16
_PIECES = 8


def read_workers(workers: Any) -> int | Executor:
    if isinstance(workers, Executor):
        return workers
    if isinstance(workers, bool) or not isinstance(workers, Integral):
        hint = " (for Dask, client.get_executor())" if hasattr(workers, "get_executor") else ""
        raise TypeError(
            f"workers must be a number of processes or a concurrent.futures.Executor{hint}, got {workers!r}"
        )
    if int(workers) < 1 and workers != -1:
        raise ValueError(f"workers must be at least 1, or -1 for one on each core, got {workers}")
    return joblib.cpu_count() if workers == -1 else int(workers)


def default_chunk(job: Job, count: int, workers: int | Executor) -> int:
    """Few enough starts to stay in the cache and to keep every worker busy, and enough to be worth a task."""
    if job.together:
        most, tasks = rows_in_cache(job.layout.size), 32 if isinstance(workers, Executor) else workers
        tasks *= 4 if workers != 1 and job.layout.framework != "jax" else 1  # JAX traces anew in each task
    else:
        most, tasks = 64, 256 if isinstance(workers, Executor) else 16 * workers
    return math.ceil(count / max(tasks, math.ceil(count / most)))


class Crew:
    """Fills `table` with the runs from `starts`, and calls `report` with how many more have finished."""

    def __init__(
        self, job: Job, starts: Array, table: Table, workers: int | Executor, report: Callable[[int], Any]
    ) -> None:
        self.job, self.starts, self.table, self.workers, self.report = job, starts, table, workers, report
        self.death: BaseException | None = None  # the last one
        self.deaths = 0  # since a chunk last came back

    def run(self, chunk_size: int) -> None:
        chunks = _cut(range(len(self.starts)), chunk_size)
        if self.workers == 1:
            for chunk in chunks:
                part = Table(self._rows(chunk), chunk.start)
                try:
                    self.job.fill(part, self.report)
                finally:
                    self.table.merge(part)
            return
        while chunks := self._attempt(chunks):
            # One death takes others' chunks with it, so those that may have been running get a try each, alone.
            suspects = len(chunks) if isinstance(self.workers, Executor) else 2 * self.workers
            for chunk in chunks[:suspects]:
                self._isolate(chunk)
            chunks = chunks[suspects:]

    def _rows(self, chunk: range) -> Array:
        return self.starts[chunk.start : chunk.stop]

    def _isolate(self, chunk: range) -> None:
        """Run a chunk alone, and if that kills its worker, in ever smaller pieces."""
        if not self._attempt([chunk]):
            return
        if len(chunk) > 1 and self.deaths < _MOST_DEATHS:
            for piece in _cut(chunk, math.ceil(len(chunk) / _PIECES)):
                self._isolate(piece)
        else:
            assert self.death is not None
            self.table.fail(slice(chunk.start, chunk.stop), self.death)
            self.report(len(chunk))

    def _attempt(self, chunks: list[range]) -> list[range]:
        """Run the chunks, and return those that were lost."""
        if chunks and self.deaths < _MOST_DEATHS:
            spread = self._on_executor if isinstance(self.workers, Executor) else self._on_processes
            with closing(spread(chunks)) as parts:
                for part in parts:
                    self.table.merge(part)
                    self.deaths = 0
                    self.report(len(part["x"]))
        lost = [chunk for chunk in chunks if not self.table["finished"][chunk.start]]
        self.deaths += bool(lost)
        return lost

    def _on_processes(self, chunks: list[range]) -> Generator[Table]:
        # Without memory maps, which would hand the objective read-only arguments.
        parallel = joblib.Parallel(self.workers, "loky", "generator_unordered", batch_size=1, max_nbytes=None)
        try:
            yield from parallel(joblib.delayed(self.job)(self._rows(chunk), chunk.start) for chunk in chunks)
        except BrokenExecutor as error:
            self.death = error

    def _on_executor(self, chunks: list[range]) -> Generator[Table]:
        assert isinstance(self.workers, Executor)
        job, futures = joblib.wrap_non_picklable_objects(self.job), set()
        try:
            try:
                for chunk in chunks:
                    futures.add(self.workers.submit(job, self._rows(chunk), chunk.start))
            except BrokenExecutor as error:
                self.death = error
            for future in as_completed(futures):
                futures.remove(future)
                try:
                    yield future.result()
                except TypeError, ValueError, PicklingError:  # the job's own fault, on any worker
                    raise
                except Exception as error:
                    self.death = error
        finally:
            for future in futures:
                future.cancel()


def _cut(whole: range, size: int) -> list[range]:
    return [whole[first : first + size] for first in range(0, len(whole), size)]
