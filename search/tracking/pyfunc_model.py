"""Logs the shipped model as an MLflow pyfunc model, which names this module as its loader."""

import tempfile
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model as Description

from taskpick.spaces.errors import InputError
from taskpick.trainers import load_model

_REQUIRED = ("taskpick", "mlflow", "torch", "transformers")


def log_model(client: MlflowClient, run_id: str, model_folder: Path) -> None:
    """Log the model under that run, where `runs:/RUN_ID/model` finds it."""
    experiment = client.get_run(run_id).info.experiment_id
    model_id = client.create_logged_model(experiment, "model", source_run_id=run_id).model_id
    with tempfile.TemporaryDirectory() as wrapper:
        mlflow.pyfunc.save_model(
            wrapper,
            loader_module=__name__,
            mlflow_model=Description(run_id=run_id, model_id=model_id),
            pip_requirements=[f"{name}=={version(name).split('+')[0]}" for name in _REQUIRED],
        )
        client.log_model_artifacts(model_id, wrapper)
    # Apart from the wrapper, or the weights would be copied twice.
    client.log_model_artifacts(model_id, str(model_folder), "model")
    client.finalize_logged_model(model_id, "READY")
    client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])


class _Served:
    def __init__(self, folder: str) -> None:
        self._model = load_model(folder)

    def predict(self, model_input: Any, params: Any = None) -> list[Any]:
        try:
            return self._model.predict(model_input)
        except InputError as error:
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from error


def _load_pyfunc(folder: str) -> _Served:
    return _Served(folder)
