"""Classifying on one core, through each interface."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

import soundfile
from threadpoolctl import threadpool_limits

from pdfproj_dist import load_model


def _seconds(call: Callable[[], object], repeats: int) -> float:
    call()
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def times_real_time(run: Path, audio: Path, batch: int = 200) -> dict[str, float]:
    """`run` is a run's folder, with the mlflow.db that logged it beside it."""
    import mlflow

    files = sorted(audio.glob("*/*.wav"))
    waveforms = [soundfile.read(path)[0] for path in files[:: max(1, len(files) // batch)]]
    duration = soundfile.info(files[0]).duration
    mlflow.set_tracking_uri(f"sqlite:///{run.parent}/mlflow.db")
    experiments = [each.experiment_id for each in mlflow.search_experiments()]
    logged = mlflow.search_logged_models(experiments, "name = 'classifier'", output_format="list")
    interfaces = {
        "estimator": load_model(run).predict,
        "MLflow model": mlflow.pyfunc.load_model(logged[-1].model_uri).predict,
    }
    speeds = {}
    with threadpool_limits(1):
        for name, predict in interfaces.items():
            for title, clips, repeats in (("one clip", waveforms[:1], 30), ("batch", waveforms, 3)):
                seconds = _seconds(lambda p=predict, c=clips: p(c), repeats)
                speeds[f"{name}, {title}"] = len(clips) * duration / seconds
    return speeds
