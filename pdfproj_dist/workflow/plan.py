"""The plan: a clip table, a design and folds, from which any process can lay out the same steps."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from pdfproj_dist import limits
from pdfproj_dist.data.splits import TESTED, CrossValidation
from pdfproj_dist.data.survey import Facts
from pdfproj_dist.data.table import ClipTable
from pdfproj_dist.errors import InputError
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.model import Label
from pdfproj_dist.model.settings import Settings
from pdfproj_dist.projection.conditioning import Conditioner
from pdfproj_dist.workflow.blocks import Blocks, Selection, lay_out

# Codecs for listening cut at 15 or 16 kHz, which is above the band limit of this rate.
_LOSSY_RATE, _HIGHEST_LISTENING_RATE = 32_000, 48_000
_ODD_SHARE = 0.1  # of a label's clips
# A ridge is fitted on shards of about this many clips and their weights are averaged, so time is
# linear in the clips and no matrix is much larger than this squared.
SHARD_CLIPS = 3072


@dataclass(frozen=True)
class Plan:
    settings: Settings
    design: Design
    labels: tuple[Label, ...]
    table: ClipTable
    edges: np.ndarray  # of the table's blocks
    folds: CrossValidation

    @cached_property
    def n_samples(self) -> np.ndarray:
        """Each clip's N."""
        return self.design.conditioner.length(self.table.frames, self.table.sample_rate)

    @property
    def blocks(self) -> list[slice]:
        return [slice(*edges) for edges in pairwise(self.edges.tolist())]

    def originals(self, marked: np.ndarray) -> np.ndarray:
        """The marks, less those of training copies."""
        return marked & (self.table.copy == 0)

    def fold_name(self, fit: int) -> str:
        return str(self.table.fold[np.argmax(self.folds.roles[fit] == TESTED)])

    def select(self, clips: np.ndarray) -> Selection:
        return Selection(self.edges, clips)

    def ordered(self, marked: np.ndarray) -> np.ndarray:
        """The marked rows by label and audio, an order that no layout of blocks changes."""
        return self._order[marked[self._order]]

    def sample(self, marked: np.ndarray, size: int, least: int = 0) -> np.ndarray:
        """About `size` of the marked rows, picked by their audio, with `least` of each label."""
        rows = self.ordered(marked)
        if len(rows) <= size:
            return rows
        return self._window(rows, 0, np.partition(self.table.draw[rows], size)[size], least)

    def shards(self, marked: np.ndarray) -> list[np.ndarray]:
        """The marked rows in even samples, each `ordered`. A rare label's clips recur in all."""
        count = -(-self.folds.training(-1).sum() // SHARD_CLIPS)
        least, rows = max(3, SHARD_CLIPS // (4 * len(self.labels))), self.ordered(marked)
        clips, copies = rows[self.table.copy[rows] == 0], rows[self.table.copy[rows] > 0]
        windows = (
            np.append(self._window(clips, *span, least), self._window(copies, *span, 0))
            for span in pairwise(np.linspace(0, 1, count + 1))
        )
        return [rows[np.isin(rows, window)] for window in windows]

    def _window(self, rows: np.ndarray, low: float, high: float, least: int) -> np.ndarray:
        """The rows whose draw lies in a range, and those next after it for a label with too few."""
        keys, labels = self.table.label[rows] + self.table.draw[rows], np.arange(len(self.labels))
        bounds = keys.searchsorted(labels + np.array([[0], [low], [high], [1]]))
        taken = (
            begin
            + (first - begin + np.arange(max(last - first, min(least, end - begin))))
            % (end - begin)
            for begin, first, last, end in bounds.T.tolist()
            if end > begin
        )
        return rows[np.sort(np.concatenate([rows[:0], *taken]))]

    @cached_property
    def _order(self) -> np.ndarray:
        return _canonical_order(self.table)


def _canonical_order(table: ClipTable) -> np.ndarray:
    return np.lexsort((table.position, table.fold, table.digest, table.label))


def make_plan(
    settings: Settings,
    table: ClipTable,
    facts: Sequence[Facts],
    labels: Sequence[Label],
    sample_rate: int | None = None,
    earlier: Callable[[Conditioner], Iterable[Blocks]] = lambda conditioner: (),
    for_events: bool = False,
    clips_per_label: int | None = None,
) -> Plan:
    """Plan the training on a source's table. `earlier` gives the blocks that a cache holds."""
    rate = sample_rate or working_rate(facts, table.label)
    unpadded = np.array([each.unpadded for each in facts])
    table = replace(table, frames=unpadded) if settings.trims and not for_events else table
    seconds = typical_seconds(table)
    design = settings.design(
        rate,
        seconds,
        [str(label) for label in labels],
        table.sample_rate[table.trains].tolist(),
        min(1.0, working_rate(facts, table.label, by_codec=False) / rate),
        for_events,
    )
    if not for_events:
        trained = table.trains
        if clips_per_label:
            trained = CrossValidation.of(table, False, settings.seed, clips_per_label).trained
        table = table.with_copies(settings.filled_in(rate, seconds).copies or 0, unpadded, trained)
    plan = plan_with(settings, design, labels, table, earlier(design.conditioner), clips_per_label)
    if len(labels) == 1 and not (
        for_events or all(map(plan.folds.holds_out, range(len(plan.folds.roles))))
    ):
        raise InputError(
            "One label needs several different clips to learn what is usual. Add some."
        )
    return plan


def plan_with(
    settings: Settings,
    design: Design,
    labels: Sequence[Label],
    table: ClipTable,
    earlier: Iterable[Blocks] = (),
    clips_per_label: int | None = None,
) -> Plan:
    """Lay out a table's blocks and folds for a design."""
    if (cells := len(table) * len(labels) * len(design.views)) > limits.MAX_CUBE_VALUES:
        raise InputError(
            f"Clips × labels × branches is {cells:,}, over the limit of "
            f"{limits.MAX_CUBE_VALUES:,}. Use fewer of one of them."
        )
    table = table.take(_canonical_order(table))
    table = table.take(np.argsort(table.copy > 0, kind="stable"))  # so clips' blocks outlast copies
    n_samples = design.conditioner.length(table.frames, table.sample_rate)
    order, edges = lay_out(table.digest, n_samples, earlier)
    table = table.take(order)
    nested = design.fused or len(labels) == 1
    folds = CrossValidation.of(table, nested, settings.seed, clips_per_label)
    return Plan(settings, design, tuple(labels), table, edges, folds)


def typical_seconds(table: ClipTable) -> float:
    """The median length of the training clips, their copies apart."""
    return float(np.median((table.frames / table.sample_rate)[table.trains & (table.copy == 0)]))


def working_rate(facts: Sequence[Facts], truth: np.ndarray, by_codec: bool = True) -> int:
    """The highest rate at which no label has an empty band that would give it away.

    A few odd files do not count, and no files lower the rate so far that a label's sound is lost.
    """
    rates = np.array([each.sample_rate for each in facts])
    is_cut = np.array([each.lossy and by_codec for each in facts]) & (
        rates <= _HIGHEST_LISTENING_RATE
    )
    filled = np.where(is_cut, np.minimum(rates, _LOSSY_RATE), rates)
    needed = 2 * np.array([each.low_edge for each in facts]) / Conditioner.pass_edge
    ceilings, floors = [], []
    for own in np.split(np.argsort(truth), np.bincount(truth).cumsum()[:-1]):
        odd = min(max(1, int(_ODD_SHARE * len(own))), len(own) - 1)
        ceilings.append(np.sort(filled[own])[odd])
        floors.append(np.median(np.minimum(needed[own], rates[own])))
    choices = np.union1d(filled, rates)
    return int(choices[choices >= max(min(ceilings), *floors)][0])
