"""Generated clips, and the classifiers of them that several test modules share."""

import io
from functools import cache

import numpy as np
import soundfile

from benchmarks import uses
from pdfproj_dist.data.synthetic import SAMPLE_RATE, demo_files

# Awkward as file names, as spreadsheet cells and in a label track.
LABELS = ("=1+1", "../犬", "two\tparts\nand lines", "tin")


@cache
def clips(first, last):
    """Clips `first` to `last` of each label."""
    files = [list(demo_files(label, last, seed=0))[first:] for label in (0, 1, 2, 4)]
    waveforms = [soundfile.read(io.BytesIO(wav))[0] for each in files for _, wav in each]
    return uses.Part(waveforms, np.repeat(LABELS, last - first), SAMPLE_RATE)


@cache
def classifier(preset="default"):
    return uses.fit(clips(0, 15), preset)


def held_out():
    return clips(15, 20)
