"""Logs the shipped model as an MLflow pyfunc model, which names this module as its loader."""

import tempfile
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
import pandas
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput
from mlflow.models import Model as Description

from taskpick.spaces.errors import InputError
from taskpick.spaces.reading.names import name_key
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

    def predict(self, model_input: Any, params: Any = None) -> list[dict[str, Any]]:
        """Give what `Model.answer` does."""
        try:
            rows = _records(model_input)
            self._require_texts(rows)
            return self._model.answer(rows)
        except InputError as error:
            raise mlflow.MlflowException.invalid_parameter_value(str(error)) from error

    def _require_texts(self, rows: Any) -> None:
        """Refuse fields of other names, which may be anything, since no person sees a request."""
        wanted = self._model.manifest.text_columns
        for row in rows if isinstance(rows, list) else ():
            named = isinstance(row, Mapping) and any(isinstance(key, str) for key in row)
            if named and not {*map(name_key, wanted)} <= {name_key(str(key)) for key in row}:
                raise InputError(f"a row has the fields {[*row]}. Send its text as {[*wanted]}.")


def _records(request: Any) -> Any:
    """Undo MLflow's reading of a request, which may give a table, or an array for each field."""
    request = _plain(request)
    if isinstance(request, Mapping):
        fields = {name: each if type(each) is list else [each] for name, each in request.items()}
        if len({*map(len, fields.values())}) != 1:
            raise InputError(f"the fields {[*fields]} must each hold one value for every row.")
        request = pandas.DataFrame(fields)
    if isinstance(request, pandas.DataFrame):
        return request.astype(object).where(request.notna(), "").to_dict("records")
    return request


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _plain(each) for name, each in value.items()}
    if isinstance(value, list):
        return [*map(_plain, value)]
    return value.tolist() if isinstance(value, np.ndarray) else value


def _load_pyfunc(folder: str) -> _Served:
    return _Served(folder)
