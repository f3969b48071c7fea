"""Off-the-shelf classifiers on a manifest's own folds, at ordinary settings.

aeon needs an older Numba than pdfproj does, so this runs in an environment of its own, with
`peers-requirements.txt`, and imports nothing of pdfproj. It prints error rates as JSON.
"""

import json
import logging
import sys
import warnings
from collections.abc import Callable
from pathlib import Path

import librosa
import numpy as np
import pandas as pd
from aeon.classification.convolution_based import MiniRocketClassifier
from hmmlearn.hmm import GaussianHMM
from sklearn.decomposition import PCA
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, LinearSVC


class HmmPerLabel:
    def fit(self, clips: np.ndarray, labels: np.ndarray) -> "HmmPerLabel":
        self.models = {
            label: GaussianHMM(8, "diag", transmat_prior=1.01, random_state=0).fit(
                np.vstack(own), [len(clip) for clip in own]
            )
            for label in np.unique(labels)
            for own in [clips[labels == label]]
        }
        return self

    def predict(self, clips: np.ndarray) -> np.ndarray:
        return np.array([max(self.models, key=lambda k: self.models[k].score(c)) for c in clips])


def main(manifest: Path, rate: int) -> dict[str, float]:
    table = pd.read_csv(manifest, dtype=str)
    labels = table["label"].to_numpy(str)
    if "split" in table:
        folds = [(table["split"] == "test").to_numpy()]
    else:
        folds = [(table["fold"] == name).to_numpy() for name in table["fold"].unique()]
    waveforms = [librosa.load(manifest.parent / path, sr=rate)[0] for path in table["path"]]
    length = int(np.quantile([len(each) for each in waveforms], 0.95))
    fixed = np.array([librosa.util.fix_length(each, size=length) for each in waveforms])
    frames = {"sr": rate, "n_fft": 2 ** round(np.log2(0.025 * rate)), "hop_length": rate // 100}

    cepstra, centred = np.empty(len(table), object), np.empty(len(table), object)
    for index, waveform in enumerate(waveforms):
        static = librosa.feature.mfcc(y=waveform, n_mfcc=20, n_mels=40, **frames)
        cepstra[index] = np.vstack([static, librosa.feature.delta(static, mode="nearest")]).T
        centred[index] = cepstra[index] - cepstra[index].mean(axis=0)
    moments = np.array([np.append(each.mean(axis=0), each.std(axis=0)) for each in cepstra])
    mels = [librosa.feature.melspectrogram(y=each, n_mels=40, **frames) for each in fixed]
    log_mels = np.array([librosa.power_to_db(each, top_db=None) for each in mels])

    def error(make: Callable, inputs: np.ndarray) -> float:
        wrong = [make().fit(inputs[~f], labels[~f]).predict(inputs[f]) != labels[f] for f in folds]
        return float(np.concatenate(wrong).mean())

    return {
        "Log DFT, PCA and linear SVM": error(
            lambda: make_pipeline(PCA(128, random_state=0), LinearSVC(dual=True, random_state=0)),
            np.log(abs(np.fft.rfft(fixed)) + 1e-6),
        ),
        "MFCC moments: better of RBF SVM and forest": min(
            error(lambda: make_pipeline(StandardScaler(), SVC(C=10)), moments),
            error(lambda: RandomForestClassifier(300, random_state=0), moments),
        ),
        "hmmlearn on MFCCs: better of raw and centred": min(
            error(HmmPerLabel, cepstra), error(HmmPerLabel, centred)
        ),
        "MiniRocket on log-mel bands": error(
            lambda: MiniRocketClassifier(random_state=0), log_mels
        ),
    }


if __name__ == "__main__":
    logging.getLogger("hmmlearn.base").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    print(json.dumps(main(Path(sys.argv[1]), int(sys.argv[2]))))
