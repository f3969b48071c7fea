"""Fitting and scoring alone, on the paper's job: our engine, stock hmmlearn and dynamax.

Each engine fits some labels' HMMs for one fold of every branch and scores some clips, on one
core. Its time is then scaled to the paper's 72 models and 58,752 scores a branch.
"""

import logging
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import cyclopts
import numpy as np
from hmmlearn.hmm import GaussianHMM
from threadpoolctl import threadpool_limits

from pdfproj_dist.data.synthetic import SAMPLE_RATE
from pdfproj_dist.hmm.bridge import to_hmmlearn
from pdfproj_dist.hmm.model import Hmm, Sequences
from pdfproj_dist.hmm.scoring import score
from pdfproj_dist.hmm.training import Recipe, Trainer, time_slices, train
from pdfproj_dist.io.decoding import decode
from pdfproj_dist.model.settings import PRESETS
from pdfproj_dist.projection.branch import Branch, common_shift, project_clips
from pdfproj_dist.projection.conditioning import Conditioner
from pdfproj_dist.projection.tables import TABLE_1

RECIPE = Recipe(**PRESETS["paper"].hmm.model_dump())
FOLDS = 3


class Sample(NamedTuple):
    """One branch's features as (clips, frames, dimension)."""

    training: list[np.ndarray]  # for each sampled label
    tested: np.ndarray
    labels: int  # in the whole job
    clips: int

    def scaled(self, seconds_a_fit: float, seconds_a_score: float) -> float:
        return self.labels * (FOLDS * seconds_a_fit + self.clips * seconds_a_score)


def sample_of(audio: Path, branch: Branch, labels: int) -> Sample:
    folders = sorted(each for each in audio.iterdir() if each.is_dir())
    sampled = [folders[i] for i in np.linspace(0, len(folders) - 1, labels).astype(int)]
    conditioner = Conditioner(SAMPLE_RATE, common_shift(TABLE_1), TABLE_1[7].segment)
    training, tested = [], []
    for folder in sampled:
        waveforms = [conditioner(*decode(str(path))) for path in sorted(folder.iterdir())]
        features = project_clips(waveforms, [branch], SAMPLE_RATE)[branch].features
        features = features.reshape(len(waveforms), -1, branch.dimension)
        held_out = np.arange(len(features)) % FOLDS == 0
        training.append(features[~held_out])
        tested.append(features[held_out])
    return Sample(training, np.concatenate(tested), len(folders), len(folders) * len(waveforms))


def _timed(call: Callable[[], object]) -> tuple[float, object]:
    began = time.perf_counter()
    result = call()
    return time.perf_counter() - began, result


def _sequences(clips: np.ndarray) -> Sequences:
    count, frames, dimension = clips.shape
    return Sequences(clips.reshape(-1, dimension), np.full(count, frames), dimension)


def ours(sample: Sample) -> float:
    score(_sequences(sample.tested), Hmm.stack([train(_sequences(sample.training[0]), RECIPE)]))
    fitting, models = _timed(lambda: [train(_sequences(each), RECIPE) for each in sample.training])
    stack = Hmm.stack([models[i % len(models)] for i in range(sample.labels)])
    scoring, scores = _timed(lambda: score(_sequences(sample.tested), stack))
    return sample.scaled(fitting / len(models), scoring / scores.size)


def hmmlearn(sample: Sample) -> float:
    """As it comes: started by k-means, with logarithms, for every step."""
    return _time_hmmlearn(
        sample, lambda _: GaussianHMM(RECIPE.states, "full", n_iter=RECIPE.steps, random_state=0)
    )


def hmmlearn_tuned(sample: Sample) -> float:
    """With our start, our rule for stopping, and its quicker `implementation="scaling"`."""

    def start(implementation: str, sequences: Sequences) -> GaussianHMM:
        trainer = Trainer(sequences, RECIPE)
        first = trainer.finish(trainer.begin(time_slices(sequences, RECIPE.states)))
        return to_hmmlearn(first, sequences.dimension).set_params(
            n_iter=RECIPE.steps,
            tol=RECIPE.tolerance * sequences.frames.size,
            implementation=implementation,
        )

    try:
        return _time_hmmlearn(sample, partial(start, "scaling"))
    except ValueError:  # scaling underflows on some branches
        return _time_hmmlearn(sample, partial(start, "log"))


def _time_hmmlearn(sample: Sample, start: Callable[[Sequences], GaussianHMM]) -> float:
    logging.getLogger("hmmlearn.base").setLevel(logging.ERROR)

    def fit(clips: np.ndarray) -> GaussianHMM:
        model = start(_sequences(clips))
        return model.fit(np.concatenate(clips, dtype=np.float64), [clips.shape[1]] * len(clips))

    fitting, models = _timed(lambda: [fit(each) for each in sample.training])
    tested = sample.tested[:: 1 + len(sample.tested) // 40].astype(np.float64)
    scoring, scores = _timed(lambda: [model.score(clip) for model in models for clip in tested])
    return sample.scaled(fitting / len(models), scoring / len(scores))


@cache
def _dynamax_functions(dimension: int) -> tuple:
    import jax
    from dynamax.hidden_markov_model import GaussianHMM

    hmm = GaussianHMM(RECIPE.states, dimension)
    start, properties = hmm.initialize(jax.random.PRNGKey(0))

    def fit(parameters: object, clips: jax.Array) -> object:
        return hmm.fit_em(parameters, properties, clips, num_iters=RECIPE.steps, verbose=False)[0]

    return start, jax.jit(fit), jax.jit(jax.vmap(hmm.marginal_log_prob, in_axes=(None, 0)))


def dynamax(sample: Sample) -> float:
    """Compiled beforehand, and started from slices of time, which costs it no k-means."""
    import jax

    start, fit, score_all = _dynamax_functions(sample.tested.shape[2])

    def fitted(clips: np.ndarray) -> object:
        slices = np.array_split(clips, RECIPE.states, axis=1)
        means = np.array([each.mean(axis=(0, 1)) for each in slices])
        parameters = start._replace(emissions=start.emissions._replace(means=means))
        return jax.block_until_ready(fit(parameters, clips))

    score_all(fitted(sample.training[0]), sample.tested).block_until_ready()
    fitting, models = _timed(lambda: [fitted(each) for each in sample.training])
    scoring, _ = _timed(lambda: [score_all(m, sample.tested).block_until_ready() for m in models])
    return sample.scaled(fitting / len(models), scoring / len(models) / len(sample.tested))


ENGINES = {"ours": ours, "hmmlearn": hmmlearn, "tuned": hmmlearn_tuned, "dynamax": dynamax}


def core_seconds(audio: Path, branch: Branch, engines: Sequence[str], labels: int) -> dict:
    """Each engine's time on one core for this branch of the whole job."""
    sample = sample_of(audio, branch, labels)
    with threadpool_limits(1):
        return {name: ENGINES[name](sample) for name in engines}


def main(audio: Path, engines: Sequence[str] = tuple(ENGINES), labels: int = 3) -> None:
    """Time the engines on the demo set's folder. Pin it to one core, which JAX cannot do itself."""
    rows = {}
    for branch in TABLE_1:
        rows[branch.name] = core_seconds(audio, branch, engines, labels)
        _show(branch.name, rows[branch.name])
    _show("total", {name: sum(row[name] for row in rows.values()) for name in engines})


def _show(title: str, seconds: dict[str, float]) -> None:
    first = next(iter(seconds.values()))
    cells = (f"{name} {each:8.2f} s ({each / first:5.1f}×)" for name, each in seconds.items())
    print(f"{title:12}", *cells, flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
