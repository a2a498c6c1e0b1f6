import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import mlflow
import pandas as pd
import pytest
import requests

from taskpick.search.tracking.pyfunc_model import log_model
from taskpick.trainers import load_model

PAIRS = [["fever cough", "fever cough"], ["12", "pain fatigue"]]


@pytest.fixture
def logged(shipped, tmp_path, monkeypatch):
    uri = f"sqlite:///{tmp_path}/mlflow.db"
    client = mlflow.MlflowClient(uri)
    experiment = client.create_experiment("test", (tmp_path / "artifacts").as_uri())
    run_id = client.create_run(experiment).info.run_id
    log_model(client, run_id, shipped.folder.model)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    return f"runs:/{run_id}/model"


def test_the_logged_model_predicts_without_a_pickle(shipped, logged, tmp_path):
    served = mlflow.pyfunc.load_model(logged)
    first, second, empty = served.predict(pd.DataFrame([*PAIRS, [" ", None]]))
    expected = load_model(shipped.folder.root).predict(PAIRS)
    assert [first["prediction"], second["prediction"]] == pytest.approx(expected)
    assert first["low"] < first["prediction"] <= first["high"]
    assert empty == {"prediction": None, "low": None, "high": None}
    with pytest.raises(mlflow.MlflowException, match="Send its text as"):
        served.predict([{"ward": "east", "note": "fever"}])
    assert not list(tmp_path.rglob("*.pkl*"))


@pytest.mark.slow
def test_mlflow_serves_it(shipped, logged, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    # As the manual gives it, with the tracking address on the line and not in the environment.
    address = os.environ["MLFLOW_TRACKING_URI"]
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    command = (
        f"env MLFLOW_TRACKING_URI={address} "
        f"mlflow models serve -m {logged} --env-manager local -h 127.0.0.1 -p {port}"
    )
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    server = subprocess.Popen(
        command.split(), env={**os.environ, "PATH": path}, cwd=tmp_path, start_new_session=True
    )
    session = requests.Session()
    session.trust_env = False

    def post(body):
        deadline = time.monotonic() + 300
        while server.poll() is None and time.monotonic() < deadline:
            try:
                return session.post(f"http://127.0.0.1:{port}/invocations", json=body, timeout=200)
            except requests.ConnectionError:
                time.sleep(1)
        pytest.fail("the server did not start")

    try:
        expected = pytest.approx(load_model(shipped.folder.root).predict(PAIRS))
        table = {"columns": ["note", "other"], "data": PAIRS}
        records = [{"other": b, "note": a} for a, b in PAIRS]
        fields = {name: [row[name] for row in records] for name in ("other", "note")}
        for body in (
            {"dataframe_split": table},
            {"dataframe_records": records},
            *({"inputs": each} for each in (PAIRS, records, fields)),
        ):
            answers = post(body).json()["predictions"]
            assert [each["prediction"] for each in answers] == expected
            assert all(each["low"] < each["high"] for each in answers)
        assert post({"inputs": [["", ""]]}).json()["predictions"][0]["prediction"] is None
        assert post({"dataframe_records": [{"id": "7", "ward": "east"}]}).status_code == 400
        refused = post({"inputs": ["one text"]})
        assert (refused.status_code, "takes two texts" in refused.text) == (400, True)
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
