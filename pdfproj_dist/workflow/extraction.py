"""The task that reads audio: one chunk of every branch's features."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pdfproj_dist.data.clips import Clip
from pdfproj_dist.data.inspection import digest
from pdfproj_dist.errors import RunError
from pdfproj_dist.heads.baseline import log_spectrum
from pdfproj_dist.io.decoding import decode
from pdfproj_dist.projection.branch import by_segment, project_clips
from pdfproj_dist.projection.conditioning import Conditioner
from pdfproj_dist.projection.descriptors import describe
from pdfproj_dist.storage.features import FeatureArray
from pdfproj_dist.workflow.chunks import Chunk


class Features(NamedTuple):
    """Asks for a branch's chunk of features, and its clips' log J and perhaps descriptors."""

    array: FeatureArray
    described: bool


class Spectra(NamedTuple):
    """Asks for the baseline's log spectra."""

    length: int


def extract(
    requests: Sequence[Features | Spectra], chunk: Chunk, conditioner: Conditioner
) -> Iterator[dict[str, np.ndarray]]:
    waveforms = [
        conditioner(*decode_unchanged(clip, expected))
        for clip, expected in zip(chunk.clips, chunk.digests, strict=True)
    ]
    owned = slice(int(chunk.skip > 0), None)
    sharing = by_segment(each.array.branch for each in requests if isinstance(each, Features))
    projections: dict = {}
    for request in requests:
        if isinstance(request, Spectra):
            spectra = np.array([log_spectrum(each, request.length) for each in waveforms])
            yield {"spectra": spectra[owned].astype(np.float16)}
            continue
        branch = request.array.branch
        if branch not in projections:  # one segment size at a time bounds the memory
            projections = project_clips(waveforms, sharing[branch.segment], conditioner.sample_rate)
        features, counts, log_j = projections[branch]
        rows = features[chunk.skip // branch.shift : (chunk.skip + chunk.samples) // branch.shift]
        request.array.write_chunk(chunk.index, rows)
        arrays = {"log_j": log_j[owned]}
        if request.described:
            arrays["descriptors"] = describe(features, counts)[owned].astype(np.float16)
        yield arrays


def decode_unchanged(clip: Clip, expected: str) -> tuple[np.ndarray, int]:
    sound = decode(clip.path, clip.start, clip.end)
    if digest(*sound) != expected:
        raise RunError(f"{clip.path} changed while the job ran. Run the same command again.")
    return sound
