"""The MLflow database in a run folder: made whole or not at all, and free to move."""

import shutil
import sqlite3
from contextlib import closing, suppress
from importlib.metadata import version
from pathlib import Path

from taskpick.search.store.folder import RunFolder
from taskpick.search.store.storage import sqlite_address
from taskpick.spaces.files import cache_folder, replacing

_LOCATIONS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}


def prepare_store(folder: RunFolder) -> None:
    """Create it if need be, and point it at the artifacts where they are now."""
    if not folder.mlflow_store.exists():
        _create(folder)
    here = folder.mlflow_artifacts.absolute().as_uri()
    with closing(sqlite3.connect(folder.mlflow_store)) as database, database:
        # MLflow stores absolute locations, and has no call that changes one.
        roots = database.execute("SELECT DISTINCT artifact_location FROM experiments").fetchall()
        for (old,) in roots:
            if old != here and old.endswith(f"/{folder.mlflow_artifacts.name}"):
                for table, column in _LOCATIONS.items():
                    database.execute(
                        f"UPDATE {table} SET {column} = :here || substr({column}, length(:old) + 1)"
                        f" WHERE substr({column}, 1, length(:old)) = :old",
                        {"old": old, "here": here},
                    )


def _create(folder: RunFolder) -> None:
    """MLflow builds a database in many steps, which take seconds and do not survive a kill."""
    blank = cache_folder("mlflow") / f"blank-{version('mlflow')}.db"
    with replacing(folder.mlflow_store) as aside:
        if _is_sound(blank):
            shutil.copyfile(blank, aside)
            return
        _build(aside, folder.mlflow_artifacts)
        with suppress(OSError), replacing(blank) as copy:
            shutil.copyfile(aside, copy)


def _build(path: Path, artifacts: Path) -> None:
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    SqlAlchemyStore(sqlite_address(path), artifacts.absolute().as_uri()).engine.dispose()
    with closing(sqlite3.connect(path)) as database, database:
        # MLflow's own default experiment would name this run's folder in every later copy.
        database.execute("UPDATE experiments SET artifact_location = 'mlruns/0'")


def _is_sound(path: Path) -> bool:
    if not path.is_file():
        return False
    with suppress(sqlite3.Error), closing(sqlite3.connect(path)) as database:
        database.execute("SELECT * FROM alembic_version")
        return bool(database.execute("PRAGMA quick_check").fetchone() == ("ok",))
    return False
