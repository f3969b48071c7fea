"""A trained classifier: a bank of HMMs and a head, all in plain arrays."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from pdfproj_dist.data.table import Sound
from pdfproj_dist.detection.detector import ClipDetector, Detector
from pdfproj_dist.errors import InputError
from pdfproj_dist.heads.fusion import Ridge
from pdfproj_dist.heads.head import Calibration, Evidence
from pdfproj_dist.heads.novelty import Novelty
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.model.bandwidth import BandPrior, check_rate, is_trusted
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.evidence import Bank
from pdfproj_dist.model.settings import DecisionSettings, Settings
from pdfproj_dist.model.statistics import TrainingStatistics

Label = str | int | float | bool
_BATCH_SAMPLES = 1 << 20
_BEYOND_DOUBT = 0.5  # a familiarity at which a clip is not examined for damage


class Verdicts(NamedTuple):
    probability: np.ndarray  # (clips, labels)
    familiarity: np.ndarray  # (clips,)
    unknown: np.ndarray  # (clips,) bool


class Head(NamedTuple):
    ridge: Ridge | None  # in the fusion
    calibration: Calibration
    novelty: Novelty


@dataclass(frozen=True)
class Model:
    settings: Settings  # as its user gave them, for training another like it
    design: Design
    labels: tuple[Label, ...]
    bank: Bank
    head: Head
    statistics: TrainingStatistics
    band_prior: BandPrior
    detector: Detector | ClipDetector = field(default_factory=ClipDetector)

    @property
    def hmms(self) -> tuple[Hmm, ...]:
        """For each view, a stack of the labels' HMMs."""
        return self.bank.hmms

    def with_decision(self, decision: DecisionSettings) -> "Model":
        """The same model under other priors and another false-alarm rate."""
        design, priors = self.design, decision.priors_of([str(each) for each in self.labels])
        if (priors, decision.false_alarm_rate) == (design.rule.priors, design.false_alarm_rate):
            return self
        if priors and design.fused and not self.head.calibration.shares.all():
            raise InputError(
                "This model's format lacks the labels' shares. Refit it to set priors."
            )
        rule = replace(design.rule, priors=priors)
        return replace(
            self, design=replace(design, rule=rule, false_alarm_rate=decision.false_alarm_rate)
        )

    def judge(self, sounds: Iterable[Sound]) -> Verdicts:
        """Each sound's verdict, which does not depend on the others. Memory stays bounded."""
        _, calibration, novelty = self.head
        probability, familiarity = [np.empty((0, len(self.labels)))], [np.empty(0)]
        trusted: list[bool] = []
        for batch, rates in self._batches(sounds):
            trusted += (is_trusted(self.design, rate) for rate in rates)
            evidence = self._mended_evidence(batch)
            probability.append(calibration.probabilities(self.design.rule, evidence))
            familiarity.append(novelty.familiarity(evidence))
        scores = np.concatenate(familiarity)
        is_strange = scores < novelty.threshold(self.design.false_alarm_rate)
        return Verdicts(np.vstack(probability), scores, is_strange | ~np.array(trusted, bool))

    def log_likelihood(self, sounds: Iterable[Sound]) -> np.ndarray:
        """The cube (clips, labels, branches) of these sounds."""
        cubes = (self._mended_evidence(batch).cube for batch, _ in self._batches(sounds))
        return np.vstack([np.empty((0, len(self.labels), len(self.hmms))), *cubes])

    def evidence(self, waveforms: Sequence[np.ndarray]) -> Evidence:
        """What the model says about conditioned waveforms."""
        return self.bank.evidence(self.design, self.head.ridge, waveforms)

    def _mended_evidence(self, waveforms: Sequence[np.ndarray]) -> Evidence:
        """A codec's holes are filled only where that makes a clip more familiar, as the
        training clips may have had them too.
        """
        evidence = self.evidence(waveforms)
        familiarity = self.head.novelty.familiarity(evidence)
        mended = {
            index: waveform
            for index in np.flatnonzero(familiarity < _BEYOND_DOUBT).tolist()
            if (waveform := self.band_prior.mend(self.design, waveforms[index])) is not None
        }
        if mended:
            clips, second = np.array(list(mended)), self.evidence(list(mended.values()))
            better = self.head.novelty.familiarity(second) > familiarity[clips]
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
