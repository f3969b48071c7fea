"""What a job may ask for. Input past these is refused before any audio is decoded."""

from typing import Annotated

from annotated_types import Interval

MAX_CLIP_SECONDS = 120
MAX_CLIP_SAMPLES = 12_000_000  # for each channel: 120 s at 96 kHz, 31 s at 384 kHz
MAX_CLIP_VALUES = 96_000_000  # over all channels: 31 s of 64 at 48 kHz
MAX_EVENT_SECONDS = 30  # that a detector is trained on
MIN_SAMPLE_RATE = 1_000
MAX_SAMPLE_RATE = 768_000
MAX_CHANNELS = 64
MAX_CLIPS = 1_000_000
MAX_LABELS = 1_000
MAX_FOLDS = 100
MAX_BRANCHES = 128
MAX_SEGMENT = 24_576
MAX_BRANCH_SIZE = 256
MAX_STATES = 64
MAX_COPIES = 20
MAX_CUBE_VALUES = 5_000_000_000  # clips × labels × branches

# For the constants that a model stores, so that no damaged one reaches a kernel.
Positive = Annotated[float, Interval(gt=0, le=1e6)]
Share = Annotated[float, Interval(gt=0, le=1)]
Count = Annotated[int, Interval(ge=1, le=1000)]
Frames = Annotated[int, Interval(ge=1, le=1_000_000)]
SampleRate = Annotated[int, Interval(ge=MIN_SAMPLE_RATE, le=MAX_SAMPLE_RATE)]
