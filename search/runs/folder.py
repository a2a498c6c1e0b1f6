"""Where everything lies in a run folder."""

import io
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from taskpick.spaces.examples import Predictions
from taskpick.spaces.files import write_atomically


@dataclass(frozen=True)
class RunFolder:
    root: Path

    @property
    def spec(self) -> Path:
        return self.root / "spec.yaml"

    @property
    def study(self) -> Path:
        return self.root / "study.db"

    @property
    def summary(self) -> Path:
        return self.root / "summary.json"

    @property
    def trials_table(self) -> Path:
        return self.root / "trials.csv"

    @property
    def test_predictions(self) -> Path:
        return self.root / "test_predictions.csv"

    @property
    def model(self) -> Path:
        return self.root / "model"

    @property
    def report(self) -> Path:
        return self.root / "report.html"

    @property
    def mlflow_store(self) -> Path:
        return self.root / "mlflow.db"

    @property
    def mlflow_artifacts(self) -> Path:
        return self.root / "mlflow-artifacts"

    @property
    def lock(self) -> Path:
        return self.root / ".lock"

    @property
    def outputs(self) -> list[Path]:
        """Everything that a run overwrites or deletes."""
        files = [self.spec, self.summary, self.trials_table, self.test_predictions, self.report]
        return [*files, self.model, self.weights(0).parent, self._predictions(0).parent]

    def weights(self, trial: int) -> Path:
        """A trial's member folder. Only the leaders keep theirs."""
        return self.root / "weights" / str(trial)

    def trials_with_weights(self) -> list[int]:
        names = (path.name for path in self.root.glob("weights/*"))
        return sorted(int(name) for name in names if name.isdigit())

    def save_predictions(self, trial: int, predictions: Predictions) -> None:
        buffer = io.BytesIO()
        np.save(buffer, predictions, allow_pickle=False)
        write_atomically(self._predictions(trial), buffer.getvalue())

    def load_predictions(self, trial: int) -> Predictions:
        """A complete trial's predictions for `SearchData.scored`."""
        predictions: Predictions = np.load(self._predictions(trial), allow_pickle=False)
        return predictions

    def _predictions(self, trial: int) -> Path:
        return self.root / "predictions" / f"{trial}.npy"
