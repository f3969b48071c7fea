"""Executors: a recipe adds steps to one, which then runs those that are not yet done.

A step's piece is named by a hash of the code and of its arguments, and so of every piece that it
reads. That one rule gives resuming and reuse, and means that nothing stale can be found.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Any, NamedTuple

import numpy as np
import xxhash
from threadpoolctl import threadpool_limits

from pdfproj_dist.provenance import BUILD
from pdfproj_dist.storage.pieces import Arrays, MemoryStore, Piece, Store
from pdfproj_dist.workflow.blocks import Rows


class Key(NamedTuple):
    """What a piece depends on, where that is less than its step's arguments.

    Pieces of one `family` hold some of the same results, so a step can start from its relatives.
    """

    content: Any
    family: Any = None


def fingerprint(value: Any) -> str:
    """A hash of the code, and of arrays, pieces and plain data in any containers."""
    content = xxhash.xxh3_128(BUILD.encode())

    def feed(item: Any) -> None:
        if isinstance(item, np.ndarray):
            content.update(f"{item.dtype.str}{item.shape}".encode() + item.tobytes())
        elif isinstance(item, Rows):
            feed((item.key, item.clips, [piece.name for piece in item.pieces]))
        elif isinstance(item, list | tuple | dict):
            content.update(b"[%d" % len(item))
            for member in item.items() if isinstance(item, dict) else item:
                feed(member)
        else:
            content.update(f"{item!a},".encode())

    feed(value)
    return content.hexdigest()[:24]


def _pieces_in(value: Any) -> Iterator[Piece]:
    if isinstance(value, Piece):
        yield value
    elif isinstance(value, Rows):
        yield from value.pieces
    elif isinstance(value, list | tuple | dict):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _pieces_in(member)


@dataclass(frozen=True, eq=False)
class Batch:
    """Steps that differ only in a variant, and are cheaper to run together."""

    stage: str
    function: Callable[..., Iterable[Arrays | None]]
    arguments: dict[str, Any]
    divisible: bool  # its steps are worth a task each when workers are many


class Step(NamedTuple):
    piece: Piece
    batch: Batch
    variant: Any


@dataclass(frozen=True)
class Relatives:
    """The stored pieces of one family, which are looked for only when a step runs."""

    store: Store
    prefix: str

    def __iter__(self) -> Iterator[Piece]:
        return (Piece(self.store, name) for name in self.store.names(self.prefix))


class Executor:
    """Collects steps. One whose function gives None stores nothing, and is run for its effect."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.steps: list[Step] = []
        self._index: dict[str, int] = {}

    def add(self, stage: str, function: Callable[..., Arrays | None], **arguments: Any) -> Piece:
        """The piece that will hold `function(**arguments)`."""

        def each(variants: Sequence[None], **given: Any) -> list[Arrays | None]:
            return [function(**given)]

        each.__name__ = function.__name__
        return self.add_each(stage, each, [None], **arguments)[0]

    def add_each(
        self,
        stage: str,
        function: Callable[..., Iterable[Arrays | None]],
        variants: Sequence[Any],
        keys: Sequence[Key] | None = None,
        divisible: bool = False,
        **arguments: Any,
    ) -> list[Piece]:
        """One piece for each result of `function(variants, **arguments)`."""
        if keys is None:
            common = fingerprint(arguments)
            keys = [Key((common, variant)) for variant in variants]
        batch, pieces = Batch(stage, function, arguments, divisible), []
        for variant, key in zip(variants, keys, strict=True):
            piece = Piece(self.store, _prefix(function, key.family) + fingerprint(key))
            if self._index.setdefault(piece.name, len(self.steps)) == len(self.steps):
                self.steps.append(Step(piece, batch, variant))
            pieces.append(piece)
        return pieces

    def relatives(self, function: Callable, family: Any) -> Relatives:
        return Relatives(self.store, _prefix(function, family))

    def pending(
        self, goals: Any, finished: Collection[str] = (), tasks: int = 1
    ) -> dict[tuple[int, ...], set[tuple[int, ...]]]:
        """The unfinished steps behind the pieces in `goals`, as tasks, with the tasks each needs.

        A task is a tuple of indices of steps. Batches are divided to give a stage about this many.
        """
        shared: dict[Batch, set[int]] = {}
        needs: dict[int, set[int]] = {}

        def unfinished(value: Any) -> set[int]:
            return {self._index[p.name] for p in _pieces_in(value) if p.name not in finished}

        frontier = unfinished(goals)
        while frontier:
            _, batch, variant = self.steps[index := frontier.pop()]
            needs[index] = found = unfinished(variant)
            if batch not in shared:
                shared[batch] = unfinished(batch.arguments)
                found = found | shared[batch]
            frontier.update(each for each in found if each not in needs)

        members: dict[Batch, list[int]] = {}
        for index in sorted(needs):
            members.setdefault(self.steps[index].batch, []).append(index)
        parts = -(-tasks // max(1, sum(batch.divisible for batch in members)))
        task_of: dict[int, tuple[int, ...]] = {}
        for batch, indices in members.items():
            size = -(-len(indices) // parts) if batch.divisible else len(indices)
            for first in range(0, len(indices), size):
                task = tuple(indices[first : first + size])
                task_of |= dict.fromkeys(task, task)
        return {
            task: {
                task_of[each]
                for each in shared[self.steps[task[0]].batch].union(*(needs[i] for i in task))
            }
            for task in dict.fromkeys(task_of.values())
        }

    def run(self, task: Sequence[int]) -> None:
        """Carry out some steps of one batch, and store their pieces."""
        steps = [self.steps[index] for index in task]
        batch = steps[0].batch
        results = batch.function([step.variant for step in steps], **batch.arguments)
        for step, arrays in zip(steps, results, strict=True):
            if arrays is not None:
                self.store.save(step.piece.name, arrays)


def _prefix(function: Callable, family: Any) -> str:
    return f"{function.__name__}-{'' if family is None else fingerprint(family)[:12]}"


class MemoryExecutor(Executor):
    """Runs steps on threads of this process, and keeps their pieces in memory."""

    def __init__(self) -> None:
        super().__init__(MemoryStore())

    def compute(self, goals: Any, threads: int = 1) -> None:
        """Make every piece in `goals`."""
        order = TopologicalSorter(self.pending(goals, tasks=4 * threads))
        order.prepare()
        with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
            ready: list[tuple[int, ...]] = []
            running: dict = {}
            while order.is_active():
                ready += order.get_ready()
                while ready and len(running) < threads:  # so that an interrupt waits for few
                    running[pool.submit(self.run, ready[-1])] = ready[-1]
                    ready.pop()
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    future.result()
                    order.done(running.pop(future))
