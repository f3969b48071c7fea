"""Look over a job's audio on the cluster, and refuse it with every problem at once."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from itertools import chain
from typing import TypeVar

from distributed import Client

from pdfproj_dist import __version__
from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.inspection import header_problems, inspect_clips, problems_found_quickly
from pdfproj_dist.data.synthetic import demo_files
from pdfproj_dist.errors import InputError
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.io.locations import is_folder
from pdfproj_dist.workflow.folds import label_problems
from pdfproj_dist.workflow.job import Job, Synthetic
from pdfproj_dist.workflow.plan import Plan, make_plan

Result = TypeVar("Result")
_MOST_DECODED = 10_000
_MADE_FROM = ".synthetic.json"


def survey(job: Job, source: str, clips: Sequence[Clip], client: Client) -> Plan:
    """Headers come first, so that most bad input is refused before anything is decoded."""
    headers = _for_each(client, header_problems, clips)
    refusals = label_problems(clips, job.folds)
    if not job.skip_bad_files and (refusals or any(headers)):
        look = partial(problems_found_quickly, clips[:_MOST_DECODED], headers)
        refusals += client.submit(look, pure=False).result()
    if refusals:
        raise InputError(*refusals)
    inspected = _for_each(client, inspect_clips, clips)
    problems = [each for each in inspected if isinstance(each, str)]
    if problems and not job.skip_bad_files:
        raise InputError(*problems)
    return make_plan(
        job,
        [clip for clip, each in zip(clips, inspected, strict=True) if not isinstance(each, str)],
        [each for each in inspected if not isinstance(each, str)],
        [f"Skipped: {problem}" for problem in problems],
        is_folder(source) and Folder(source).exists(_MADE_FROM),
    )


def _for_each(
    client: Client, function: Callable[[Sequence[Clip]], list[Result]], clips: Sequence[Clip]
) -> list[Result]:
    threads = max(1, sum(client.nthreads().values()))
    size = min(500, -(-len(clips) // (4 * threads)))
    blocks = [tuple(clips[first : first + size]) for first in range(0, len(clips), size)]
    return list(chain.from_iterable(client.gather(client.map(function, blocks, pure=False))))


def make_synthetic_audio(synthetic: Synthetic, folder: Folder, client: Client) -> None:
    """Fill `folder` with the synthetic set, unless it holds just that already."""
    recipe = json.dumps({**synthetic.model_dump(), "version": __version__}).encode()
    if folder.exists(_MADE_FROM) and folder.read(_MADE_FROM) == recipe:
        return
    folder.remove([_MADE_FROM, *folder.names()])
    labels = range(synthetic.labels)
    client.gather(client.map(_write_label, labels, folder=folder, synthetic=synthetic, pure=False))
    folder.write(_MADE_FROM, recipe)


def _write_label(label: int, folder: Folder, synthetic: Synthetic) -> None:
    for name, content in demo_files(label, synthetic.clips, synthetic.seed):
        folder.write(name, content)
