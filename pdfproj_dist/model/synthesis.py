"""Sounds drawn from a label's HMM: features, then segments of their spectra, then overlap-add."""

import difflib
from collections.abc import Iterator
from numbers import Integral

import numpy as np

from pdfproj_dist.errors import InputError
from pdfproj_dist.hmm.forms import Form
from pdfproj_dist.hmm.model import Hmm
from pdfproj_dist.model.model import Model
from pdfproj_dist.projection.segmentation import shaped_noise

_HIGHEST_PEAK = 0.99


def synthesise(model: Model, label: object, count: int, seed: int) -> Iterator[np.ndarray]:
    """Waveforms at the model's rate. A smaller count gives the first of a larger one."""
    names = [str(each) for each in model.labels]
    if str(label) not in names:
        (nearest,) = difflib.get_close_matches(str(label), names, n=1, cutoff=0)
        raise InputError(f"The model has no label {str(label)!r}; the nearest is {nearest!r}.")
    for name, value, least in (("count", count, 1), ("seed", seed, 0)):
        if not isinstance(value, Integral) or value < least:
            raise InputError(f"The {name} must be a whole number of {least} or more, not {value}.")
    index = names.index(str(label))
    return (_draw(model, index, np.random.default_rng([seed, index, n])) for n in range(count))


def _draw(model: Model, label: int, rng: np.random.Generator) -> np.ndarray:
    design, statistics = model.design, model.statistics
    view = design.synthesis_view
    hmm = model.hmms[design.views.index(view)].member(label)
    states = _draw_states(hmm, int(statistics.lengths[label]) // view.branch.shift, rng)
    features = _draw_features(
        hmm, design.form(view), states, statistics.means[label], statistics.bounds, rng
    )
    power = view.branch.extractor(design.sample_rate).spectrum(features)
    waveform = shaped_noise(power, rng.standard_normal(len(states) * view.branch.shift))
    waveform *= statistics.gains[label]
    return (waveform / max(1, np.abs(waveform).max() / _HIGHEST_PEAK)).astype(np.float32)


def _draw_states(hmm: Hmm, count: int, rng: np.random.Generator) -> list[int]:
    states, chances = [], hmm.start
    for _ in range(count):
        states.append(rng.choice(len(chances), p=chances / chances.sum()))
        chances = hmm.transitions[states[-1]]
    return states


def _draw_features(
    hmm: Hmm,
    form: Form,
    states: list[int],
    mean: np.ndarray,
    bounds: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    dimension = len(mean)
    whiteners = hmm.dense_whiteners(dimension).astype(np.float64)
    roots = np.linalg.inv(whiteners[..., -dimension:])
    ignored = np.zeros(dimension)
    ignored[form.levelled] = mean[form.levelled]
    frames = np.zeros((len(states), dimension))
    for t, state in enumerate(states):
        known = np.append(1, frames[max(t - form.lag, 0), : dimension * form.lagged])
        residual = rng.standard_normal(dimension) - whiteners[state, :, :-dimension] @ known
        # A lagged state can feed on its own output without limit.
        frames[t] = np.clip(roots[state] @ residual, *(bounds - ignored))
    return frames + ignored
