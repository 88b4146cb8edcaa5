"""Switches experiment trackers off, by their own documented settings.

It is the sandbox that keeps a tracker from getting anything. This only lets a script that uses one
run there, where the tracker's first request would raise.
"""

from __future__ import annotations

import os
import tempfile
from typing import Any

import wrapt

_SETTINGS = {
    "CLEARML_OFFLINE_MODE": "1",
    "CLEARML_SUPPRESS_UPDATE_MESSAGE": "1",
    "COMET_AUTO_LOG_DISABLE": "1",
    "COMET_START_ONLINE": "0",
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "MLFLOW_ALLOW_FILE_STORE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "NEPTUNE_MODE": "debug",
    "WANDB_ERROR_REPORTING": "false",
    "WANDB_MODE": "disabled",
}


def switch_off() -> None:
    os.environ.update(_SETTINGS)
    # MLflow has no switch, but can keep its runs in a folder. This one is thrown away.
    folder = tempfile.mkdtemp(prefix="mlruns-")
    os.environ["MLFLOW_TRACKING_URI"] = os.environ["MLFLOW_REGISTRY_URI"] = f"file:{folder}"
    for name in "MLFLOW_RUN_ID", "MLFLOW_EXPERIMENT_ID":  # These exist only at the real tracker.
        os.environ.pop(name, None)
    wrapt.register_post_import_hook(_keep_mlflow_local, "mlflow")


def _keep_mlflow_local(mlflow: Any) -> None:
    """Most scripts name their server in the code, which would override the setting."""
    mlflow.set_tracking_uri = mlflow.set_registry_uri = lambda uri: None
