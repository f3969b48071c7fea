"""A model's verdicts on clips in files."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.survey import header_problems, problems_found_quickly
from pdfproj_dist.errors import InputError, RunError
from pdfproj_dist.heads.metrics import calibration_error, count_errors, inspection_figures
from pdfproj_dist.io.decoding import Header, decode_with_header
from pdfproj_dist.model.model import Model, Sound, Verdicts


def judge_clips(model: Model, clips: Sequence[Clip]) -> Verdicts:
    """The clips' verdicts, if all can be read."""
    return model.judge(read_all(model, clips))


def read_all(model: Model, clips: Sequence[Clip]) -> Iterator[Sound]:
    """The clips' sounds. Refuses with every problem, and before decoding if headers show any."""
    if any(headers := header_problems(clips)):
        raise InputError(*problems_found_quickly(clips, headers))
    problems: dict[int, str] = {}
    yield from _readable(model, clips, problems, [])
    if problems:
        raise InputError(*problems.values())


def judge_readable(
    model: Model, clips: Sequence[Clip]
) -> tuple[Verdicts, dict[int, str], list[Header]]:
    """The good clips' verdicts, each bad one's problem by its index, and the good headers."""
    problems: dict[int, str] = {}
    headers: list[Header] = []
    return model.judge(_readable(model, clips, problems, headers)), problems, headers


def _readable(
    model: Model, clips: Sequence[Clip], problems: dict[int, str], headers: list[Header]
) -> Iterator[Sound]:
    """The good clips' sounds. Fills in the others' problems and their own headers as it goes."""
    for index, clip in enumerate(clips):
        try:
            samples, header = decode_with_header(clip.path, clip.start, clip.end)
            model.design.check_rate(header.sample_rate, clip.path)
            headers.append(header)
            yield samples, header.sample_rate
        except (InputError, RunError) as error:
            problems[index] = clip.locate(str(error))


def describe_verdicts(model: Model, verdicts: Verdicts) -> list[dict[str, Any]]:
    """Each clip's likeliest label and its probability, whether it is unknown, and the details."""
    return [
        {
            "label": model.labels[row.argmax()],
            "probability": float(row.max()),
            "unknown": bool(is_unknown),
            "familiarity": float(familiarity),
            "probabilities": dict(zip(map(str, model.labels), row.tolist(), strict=True)),
        }
        for row, familiarity, is_unknown in zip(*verdicts, strict=True)
    ]


def evaluate_clips(model: Model, clips: Sequence[Clip]) -> dict[str, Any]:
    """Errors on labelled clips; with a `split`, on its test clips alone."""
    clips = [clip for clip in clips if clip.split != "train"]
    index_of = {str(label): index for index, label in enumerate(model.labels)}
    if not clips:
        raise InputError("The source has no `test` clips. Mark some, or remove the `split` column.")
    if len(index_of) == 1:  # any other label is a fault
        verdicts = judge_clips(model, clips)
        faults = np.array([clip.label * (clip.label not in index_of) for clip in clips])
        if all(faults):
            raise InputError(
                f"No clip has the model's label, {model.labels[0]!r}. Give good clips too."
            )
        return {"task": "one-class", **inspection_figures(*verdicts[1:], faults)}
    if strangers := sorted({clip.label for clip in clips} - index_of.keys()):
        raise InputError(
            *(f"The model was not trained on {each!r}. Rename or remove it." for each in strangers)
        )
    verdicts = judge_clips(model, clips)
    truth = np.array([index_of[clip.label] for clip in clips])
    predicted = verdicts.probability.argmax(axis=1)
    return {
        "clips": len(clips),
        **count_errors(predicted, truth),
        "calibration_error": calibration_error(
            verdicts.probability.max(axis=1), predicted == truth
        ),
        "unknown": int(verdicts.unknown.sum()),
        "labels": [
            {"label": label, "clips": int(own.sum()), **count_errors(predicted[own], truth[own])}
            for label, index in index_of.items()
            if (own := truth == index).any()
        ],
    }
