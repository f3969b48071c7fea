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
from pdfproj_dist.heads.references import References
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.model.design import Design
from pdfproj_dist.model.evidence import Bank, with_regressions
from pdfproj_dist.model.settings import DecisionSettings, Settings
from pdfproj_dist.model.statistics import TrainingStatistics

Label = str | int | float | bool
_BATCH_SAMPLES = 1 << 20


class Verdicts(NamedTuple):
    probability: np.ndarray  # (clips, labels)
    familiarity: np.ndarray  # (clips,)
    unknown: np.ndarray  # (clips,) bool


class Head(NamedTuple):
    ridge: Ridge | None  # in the fusion
    calibration: Calibration
    novelty: Novelty
    references: References | None  # where there are descriptors

    def weigh(self, design: Design, evidence: Evidence) -> tuple[np.ndarray, np.ndarray]:
        """Some clips' probabilities and familiarity."""
        probability = self.calibration.probabilities(design.rule, evidence)
        labels, families = probability.argmax(axis=1), design.compared
        return probability, self.novelty.familiarity(evidence, labels, self.references, families)


@dataclass(frozen=True)
class Model:
    settings: Settings  # as its user gave them, for training another like it
    design: Design
    labels: tuple[Label, ...]
    bank: Bank
    head: Head
    statistics: TrainingStatistics
    detector: Detector | ClipDetector = field(default_factory=ClipDetector)

    @property
    def hmms(self) -> tuple[Hmm, ...]:
        """For each view, a stack of the labels' HMMs."""
        return self.bank.hmms

    def with_decision(self, decision: DecisionSettings) -> Model:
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
        design, parts = self.design, [(np.empty((0, len(self.labels))), np.empty(0))]
        trusted: list[bool] = []
        for batch, rates in self.batches(sounds):
            trusted += map(design.trusts, rates)
            parts.append(self.head.weigh(design, self.evidence(batch)))
        probability, familiarity = map(np.concatenate, zip(*parts, strict=True))
        is_strange = familiarity < self.head.novelty.threshold(design.false_alarm_rate)
        return Verdicts(probability, familiarity, is_strange | ~np.array(trusted, bool))

    def log_likelihood(self, sounds: Iterable[Sound]) -> np.ndarray:
        """The cube (clips, labels, branches) of these sounds."""
        cubes = (self.evidence(batch).cube for batch, _ in self.batches(sounds))
        return np.vstack([np.empty((0, len(self.labels), len(self.hmms))), *cubes])

    def evidence(self, waveforms: Sequence[np.ndarray]) -> Evidence:
        """What the model says about conditioned waveforms."""
        observed = self.bank.observe(self.design, waveforms)
        return with_regressions(self.design, self.head.ridge, *observed)

    def batches(self, sounds: Iterable[Sound]) -> Iterator[tuple[list[np.ndarray], list[int]]]:
        """Conditioned waveforms, and the rates that they came at."""
        batch, rates, total = [], [], 0
        for index, (samples, rate) in enumerate(sounds):
            self.design.check_rate(rate, f"clip {index}")
            batch.append(self.design.conditioner(samples, rate))
            rates.append(rate)
            total += len(batch[-1])
            if total >= _BATCH_SAMPLES:
                yield batch, rates
                batch, rates, total = [], [], 0
        if batch:
            yield batch, rates
