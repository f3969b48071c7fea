"""Stored models of earlier formats, rewritten in the present one as they are read."""

from typing import Any

import numpy as np

from pdfproj_dist.heads.novelty import likelihood_cues
from pdfproj_dist.model.design import View, padding_for
from pdfproj_dist.projection.branch import Branch

# Format 1 left these in the code. They must never follow a change of the defaults.
_CONDITIONER = {
    "bandwidth": 1.0,
    "trims": False,
    "pass_edge": 0.88,
    "stop_edge": 0.92,
    "noise_floor": 1e-3,
    "fade_seconds": 0.0005,
}
_CONSTANTS = {
    "levelling_seconds": None,
    "trusted_band": 0.3,
    "lag": 3,
    "mean_deviation": 50.0,
    "precision": "float32",
    "resonances": None,
    "fisher_scores": {"states": 8, "prior_frames": 4.0, "exponent": 0.75, "share_weight": 3.0},
    "descriptors": {
        "families": [
            *("timbre", "texture", "motion", "decay"),
            *("centred_decay", "course", "ripple", "contour"),
        ],
        "convolutions": {"dilations": []},
        "onset_nats": 2.0,
        "timbre_exponents": [0.25, 1.0],
        "texture_scales": 6,
        "texture_exponent": 0.15,
        "texture_floor": 0.05,
        "envelope_size": 12,
        "motion_lag": 3,
        "motion_exponent": 0.15,
        "motion_floor": 3e-3,
        "decay_edges": [-6, -2, 0, 1, 2, 4, 7, 12, 20, 36, 64],
        "phases": 8,
        "phase_exponent": 0.3,
        "ripple_reach": 3,
        "contour_frames": np.r_[-4:8, 8:16:2, 16:32:4, 32:96:8].tolist(),
        "contour_registers": [16, 6, 3],
        "contour_root": 0.25,
    },
}


def from_format_1(
    description: dict[str, Any], arrays: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The description and arrays of a model of format 1, as format 2 has them."""
    design = dict(description["design"])
    rule, labels = design["rule"], description["labels"]
    settings = {
        "engine": design["engine"],
        "use_level": True,
        "copies": 0,
        "seed": design.pop("seed"),
        "hmm": {k: design["recipe"][k] for k in ("states", "steps", "tolerance", "shrinkage")},
        "decision": rule
        | {
            "priors": rule["priors"] and dict(zip(map(str, labels), rule["priors"], strict=True)),
            "false_alarm_rate": design["false_alarm_rate"],
        },
        "branches": [
            view["branch"]
            | {"form": view["form"], "describe": view["branch"] in design["described"]}
            for view in design["views"]
        ],
    }
    multiple, shortest = padding_for(tuple(View(Branch(**v["branch"])) for v in design["views"]))
    sizes = {"sample_rate": design.pop("sample_rate"), "multiple": multiple, "shortest": shortest}
    design |= _CONSTANTS | {
        "conditioner": sizes | _CONDITIONER,
        "rule": rule | {"branch_root": 0.5},
    }

    arrays = {name.replace("habits.", "statistics."): array for name, array in arrays.items()}
    arrays["statistics.lengths"] = arrays["lengths"]
    # The labels' shares in training were kept only as their ratio to any priors. 0 is unknown.
    offsets = arrays["calibration.offsets"]
    arrays["calibration.shares"] = np.array(rule["priors"] or 0.0) / np.exp(offsets)
    arrays["calibration.offsets"] = 0 * offsets
    arrays["calibration.corrections"] = np.zeros((len(labels) + 1, len(labels)))
    if "ridge.centre" in arrays:
        arrays["ridge.scales"] = np.ones_like(arrays["ridge.centre"])
    arrays["statistics.gains"] = np.ones(len(labels))
    # Its familiarity is the mean of the cues of contrast, and gives a label's own cues no weight.
    contrast, own = len(arrays["novelty.typical"]), len(likelihood_cues(len(design["views"])))
    for key in ("novelty.typical", "novelty.spread"):
        arrays[key] = np.tile(np.append(arrays[key], np.ones(own)), (1, len(labels), 1))
    arrays["novelty.ceilings"] = np.full(contrast + own, 1e9)
    arrays["novelty.weights"] = np.repeat([1 / contrast, 0], [contrast, own])
    return description | {"settings": settings, "design": design}, arrays
