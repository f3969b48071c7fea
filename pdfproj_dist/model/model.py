"""A trained classifier: plain arrays, and the way from a waveform to a verdict."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pdfproj_dist.heads.evidence import Evidence
from pdfproj_dist.heads.novelty import Novelty
from pdfproj_dist.heads.ridge import Ridge
from pdfproj_dist.heads.rules import Calibration
from pdfproj_dist.hmm.background import state_statistics
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.model.bandwidth import BandPrior, check_rate, is_trusted
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.habits import Habits, sample_clips, study
from pdfproj_dist.model.stages import Observed
from pdfproj_dist.projection.branch import project_clips
from pdfproj_dist.projection.descriptors import describe

Label = str | int | float | bool
Sound = tuple[np.ndarray, int]  # samples and their rate
_BATCH_SAMPLES = 1 << 20
_BEYOND_DOUBT = 0.5  # a familiarity at which a clip is not examined for damage


class Verdicts(NamedTuple):
    probability: np.ndarray  # (clips, labels)
    familiarity: np.ndarray  # (clips,)
    unknown: np.ndarray  # (clips,) bool


@dataclass(frozen=True)
class Model:
    design: Design
    labels: tuple[Label, ...]
    hmms: tuple[Hmm, ...]  # for each view, a stack over labels
    backgrounds: tuple[Hmm, ...]
    ridge: Ridge | None
    calibration: Calibration
    novelty: Novelty
    lengths: np.ndarray  # (labels,): the median N of each label's training clips
    habits: Habits
    band_prior: BandPrior

    @classmethod
    def finish(
        cls,
        design: Design,
        labels: Sequence[Label],
        hmms: Iterable[Hmm],
        backgrounds: Iterable[Hmm],
        ridge: Ridge | None,
        held_out: Evidence,
        truth: np.ndarray,
        sample: Iterable[np.ndarray],
    ) -> "Model":
        """Calibrate trained parts on the training clips' held-out evidence.

        `sample` holds the conditioned clips that `sample_clips` picks.
        """
        lengths = [np.median(held_out.n_samples[truth == label]) for label in range(len(labels))]
        return cls(
            design,
            tuple(labels),
            tuple(hmms),
            tuple(backgrounds),
            ridge,
            Calibration.fit(design.rule, held_out, truth),
            Novelty.fit(held_out),
            np.array(lengths),
            *study(design, sample, truth[sample_clips(truth, held_out.n_samples)]),
        )

    def judge(self, sounds: Iterable[Sound]) -> Verdicts:
        """Each sound's verdict, which does not depend on the others. Memory stays bounded."""
        probability, familiarity = [np.empty((0, len(self.labels)))], [np.empty(0)]
        trusted: list[bool] = []
        for batch, rates in self._batches(sounds):
            trusted += (is_trusted(self.design, rate) for rate in rates)
            evidence = self._mended_evidence(batch)
            probability.append(self.calibration.probabilities(self.design.rule, evidence))
            familiarity.append(self.novelty.familiarity(evidence))
        scores = np.concatenate(familiarity)
        threshold = self.novelty.threshold(self.design.false_alarm_rate)
        return Verdicts(
            np.vstack(probability), scores, (scores < threshold) | ~np.array(trusted, bool)
        )

    def log_likelihood(self, sounds: Iterable[Sound]) -> np.ndarray:
        """The cube (clips, labels, branches) of these sounds."""
        cubes = (self._mended_evidence(batch).cube for batch, _ in self._batches(sounds))
        return np.vstack([np.empty((0, len(self.labels), len(self.hmms))), *cubes])

    def evidence(self, waveforms: Sequence[np.ndarray]) -> Evidence:
        """What the models say about conditioned waveforms."""
        design = self.design
        projections = project_clips(waveforms, design.branches, design.sample_rate)
        rows = [describe(*projections[branch][:2]) for branch in design.described]
        likelihoods = []
        for index, view in enumerate(design.views):
            observed = Observed.of(view, projections[view.branch])
            likelihoods.append(observed.likelihoods(self.hmms[index]))
            if design.fused:
                rows.append(state_statistics(observed.sequences, self.backgrounds[index]))
        regressions = self.ridge.outputs(np.hstack(rows), design.layout) if self.ridge else None
        n_samples = np.array([len(waveform) for waveform in waveforms])
        return Evidence.of(np.stack(likelihoods, axis=2), n_samples, regressions)

    def _mended_evidence(self, waveforms: Sequence[np.ndarray]) -> Evidence:
        """A codec's holes are filled only where that makes a clip more familiar, as the
        training clips may have had them too.
        """
        evidence = self.evidence(waveforms)
        familiarity = self.novelty.familiarity(evidence)
        mended = {
            index: waveform
            for index in np.flatnonzero(familiarity < _BEYOND_DOUBT).tolist()
            if (waveform := self.band_prior.mend(self.design, waveforms[index])) is not None
        }
        if mended:
            clips, second = np.array(list(mended)), self.evidence(list(mended.values()))
            better = self.novelty.familiarity(second) > familiarity[clips]
            for array, replacement in zip(evidence, second.take(better), strict=True):
                array[clips[better]] = replacement
        return evidence

    def _batches(self, sounds: Iterable[Sound]) -> Iterator[tuple[list[np.ndarray], list[int]]]:
        """Waveforms that are conditioned and of full bandwidth, and the rates they came at."""
        design, batch, rates, total = self.design, [], [], 0
        for index, (samples, rate) in enumerate(sounds):
            check_rate(design, rate, f"clip {index}")
            batch.append(self.band_prior.extend(design, design.conditioner(samples, rate), rate))
            rates.append(rate)
            total += len(batch[-1])
            if total >= _BATCH_SAMPLES:
                yield batch, rates
                batch, rates, total = [], [], 0
        if batch:
            yield batch, rates
