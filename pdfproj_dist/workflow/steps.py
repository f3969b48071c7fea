"""Steps whose results are stored as pieces, and the Dask tasks for those not yet done.

A piece is named by a hash of its function and arguments, and so of every piece that it reads.
That one rule gives resuming and reuse, and means that nothing stale can be found.
"""

import hashlib
import uuid
from collections.abc import Callable, Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from functools import partial
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from pdfproj_dist import __version__
from pdfproj_dist.errors import RunError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage.pieces import Piece

Goal = tuple[Callable, dict[str, Any]]  # a function that stores no piece, and its arguments


def fingerprint(value: Any, found: set[Piece] | None = None) -> str:
    """A hash of plain data, less the fields that do not compare. Adds its pieces to `found`."""
    content = hashlib.sha256(__version__.encode())

    def feed(item: Any) -> None:
        if isinstance(item, Piece):
            content.update(item.name.encode())
            if found is not None:
                found.add(item)
        elif isinstance(item, np.ndarray):
            content.update(f"{item.dtype}{item.shape}".encode() + item.tobytes())
        elif is_dataclass(item):
            feed([getattr(item, each.name) for each in fields(item) if each.compare])
        elif isinstance(item, list | tuple | dict):
            content.update(f"[{len(item)}".encode())
            for member in item.items() if isinstance(item, dict) else item:
                feed(member)
        else:
            content.update(f"{item!r},".encode())

    feed(value)
    return content.hexdigest()[:20]


@dataclass(frozen=True)
class _Step:
    stage: str
    function: Callable
    arguments: dict[str, Any]
    needs: frozenset[Piece]
    variant: Any = None
    batch: Hashable = None


@dataclass
class Steps:
    folder: Folder
    _steps: dict[Piece, _Step] = field(default_factory=dict)

    def add(self, stage: str, function: Callable[..., dict], **arguments: Any) -> Piece:
        """The piece that will hold `function(**arguments)`."""
        needs: set[Piece] = set()
        piece = Piece(self.folder, f"{function.__name__}-{fingerprint(arguments, needs)}")
        self._steps[piece] = _Step(stage, function, arguments, frozenset(needs))
        return piece

    def add_variants(
        self,
        stage: str,
        function: Callable[..., Iterable[dict]],
        variants: Sequence[Any],
        together: bool = True,
        **arguments: Any,
    ) -> list[Piece]:
        """One piece for each result of `function(variants, **arguments)`.

        With `together`, the unfinished ones share a task, and so the reading of their input.
        """
        common_needs: set[Piece] = set()
        common = fingerprint(arguments, common_needs)
        pieces: list[Piece] = []
        for variant in variants:
            needs = set(common_needs)
            name = f"{function.__name__}-{fingerprint((common, variant), needs)}"
            pieces.append(Piece(self.folder, name))
            batch = pieces[0] if together else pieces[-1]
            step = _Step(stage, function, arguments, frozenset(needs), variant, batch)
            self._steps.setdefault(pieces[-1], step)
        return pieces

    def made_by(self, functions: Collection[Callable] | None = None) -> set[Piece]:
        steps = self._steps.items()
        return {piece for piece, step in steps if functions is None or step.function in functions}

    def tasks(
        self, goals: dict[str, Goal], finished: Collection[Piece]
    ) -> tuple[dict[str, Task], dict[Piece, str]]:
        """A Dask graph of the `goals` and the unfinished steps behind them; each piece's key."""
        goal_needs: dict[str, set[Piece]] = {key: set() for key in goals}
        for key, (_, arguments) in goals.items():
            fingerprint(arguments, goal_needs[key])
        wanted: set[Piece] = set()
        frontier = set().union(*goal_needs.values())
        while frontier := frontier.difference(finished, wanted):
            wanted |= frontier
            frontier = set().union(*(self._steps[piece].needs for piece in frontier))

        batches: dict[Hashable, list[Piece]] = {}
        for piece, step in self._steps.items():
            if piece in wanted:
                batches.setdefault(step.batch or piece, []).append(piece)
        # Two jobs on one scheduler may have equal pieces, and must not share their tasks.
        job = uuid.uuid4().hex[:8]
        key_of = {
            piece: f"{self._steps[piece].stage}-{job}{index:08x}"
            for index, pieces in enumerate(batches.values())
            for piece in pieces
        }

        def task(key: str, call: Callable[[], Any], needs: Iterable[Piece]) -> Task:
            after = sorted({key_of[piece] for piece in needs if piece in key_of})
            return Task(key, _after, __version__, call, *map(TaskRef, after))

        graph = {}
        for pieces in batches.values():
            steps = [self._steps[piece] for piece in pieces]
            variants = [step.variant for step in steps] if steps[0].batch else None
            call = partial(_produce, pieces, steps[0].function, variants, steps[0].arguments)
            key = key_of[pieces[0]]
            graph[key] = task(key, call, frozenset().union(*(step.needs for step in steps)))
        for stage, (function, arguments) in goals.items():
            key = f"{stage}-{job}{len(graph):08x}"
            graph[key] = task(key, partial(function, **arguments), goal_needs[stage])
        return graph, key_of


def _after(version: str, call: Callable[[], Any], *_: None) -> None:
    if version != __version__:  # pieces are named for a version, and workers may join at any time
        raise RunError(
            f"A worker has pdfproj_dist {__version__}, and the job has {version}. "
            "Install one version everywhere, and run the same command again."
        )
    call()


def _produce(
    pieces: Sequence[Piece], function: Callable, variants: list | None, arguments: dict[str, Any]
) -> None:
    # Dask repeats every task whose worker is lost, and those behind it, finished or not.
    if all(piece.folder.exists(piece.file) for piece in pieces):
        return
    results = [function(**arguments)] if variants is None else function(variants, **arguments)
    for piece, arrays in zip(pieces, results, strict=True):
        piece.save(arrays)
