"""The files of the models that are logged to MLflow."""

import json
import platform
import re
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from pdfproj_dist import __version__
from pdfproj_dist.io.folder import Folder
from pdfproj_dist.storage.pieces import Piece
from pdfproj_dist.storage.run import RUN_FORMAT
from pdfproj_dist.tracking.connection import Files, Stored

if TYPE_CHECKING:
    from mlflow.entities import LoggedModel


def branch_files(
    logged: "LoggedModel", stacks: Mapping[str, Piece], labels: Sequence[str]
) -> Files:
    """One .npz for each training set, whose arrays are stacked in the order of labels.json."""
    files = {  # a fold's name is the user's text, which may not do for a file
        name: f"{name}.npz" if re.fullmatch(r"[\w-]{1,60}", name) else f"set-{index}.npz"
        for index, name in enumerate(stacks)
    }
    flavor = {"format": RUN_FORMAT, "training_sets": files}
    return {
        **{files[name]: Stored(piece.folder, piece.file) for name, piece in stacks.items()},
        "labels.json": json.dumps(list(labels), ensure_ascii=False).encode(),
        "MLmodel": _description(logged, flavors={"pdfproj_hmms": flavor}),
    }


def classifier_files(logged: "LoggedModel", model: Folder) -> Files:
    """A pyfunc model whose loader is this package, so it needs no pickle and holds no code."""
    from mlflow.models import ModelSignature
    from mlflow.types import ColSpec, ParamSchema, ParamSpec, Schema

    columns = {"label": "string", "probability": "double", "unknown": "boolean"}
    signature = ModelSignature(  # with no inputs, as no one schema fits them all
        outputs=Schema([ColSpec(kind, name) for name, kind in columns.items()]),
        params=ParamSchema([ParamSpec("sample_rate", "long", 0)]),
    )
    python = platform.python_version()
    requirements = [f"mlflow=={version('mlflow')}", f"pdfproj_dist=={__version__}"]
    flavor = {
        "loader_module": "pdfproj_dist.reporting.serving",
        "data": "data",
        "env": {"conda": "conda.yaml", "virtualenv": "python_env.yaml"},
        "python_version": python,
    }
    conda = {
        "name": "pdfproj",
        "channels": ["conda-forge"],
        "dependencies": [f"python={python}", "pip", {"pip": requirements}],
    }
    virtualenv = {
        "python": python,
        "build_dependencies": ["pip"],
        "dependencies": ["-r requirements.txt"],
    }
    return {
        **{f"data/{name}": Stored(model, name) for name in model.names()},
        "requirements.txt": "\n".join([*requirements, ""]).encode(),
        "conda.yaml": json.dumps(conda, indent=1).encode(),  # JSON is YAML
        "python_env.yaml": json.dumps(virtualenv, indent=1).encode(),
        "MLmodel": _description(logged, flavors={"python_function": flavor}, signature=signature),
    }


def _description(logged: "LoggedModel", **fields: Any) -> bytes:
    from mlflow.models import Model

    model = Model(run_id=logged.source_run_id, model_id=logged.model_id, **fields)
    return model.to_yaml().encode()
