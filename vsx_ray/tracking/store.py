"""Which MLflow store a sweep uses, and opening it."""

import fcntl
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock
from platformdirs import user_data_path

from vsx_ray.config.report import MlflowSettings
from vsx_ray.errors import VsxError
from vsx_ray.identity import mlflow_store_key
from vsx_ray.report.secrets import HIDDEN, settings_without_secrets, without_secrets
from vsx_ray.storage import Location
from vsx_ray.tracking.environment import mlflow_environment

if TYPE_CHECKING:
    from mlflow import MlflowClient

LOCK_SECONDS = 120
ARTIFACTS = "mlflow-artifacts"


@dataclass(frozen=True)
class Store:
    uri: str = field(repr=False)
    # Set for the embedded store.
    file: Path | None = None

    @classmethod
    def of(cls, output: Location, settings: MlflowSettings) -> Store:
        if uri := settings.uri or os.environ.get("MLFLOW_TRACKING_URI"):
            return cls(uri)
        # SQLite needs a real file, so the store of a bucket is kept on this machine.
        return cls._embedded(Path(output.uri)) if output.is_local else cls.on_this_machine(output)

    @classmethod
    def on_this_machine(cls, place: Location) -> Store:
        """An embedded store for `place`, in the user's data folder."""
        return cls._embedded(user_data_path("vsx_ray") / "mlflow" / mlflow_store_key(place.uri))

    @classmethod
    def _embedded(cls, folder: Path) -> Store:
        return cls(_sqlite(folder / "mlflow.db"), folder / "mlflow.db")

    def __str__(self) -> str:
        return str(self.file or settings_without_secrets(self.uri).replace(f"//{HIDDEN}@", "//"))

    def explain(self, problem: object) -> str:
        """A library's message, without any part of this store's password."""
        return without_secrets(str(problem), self.uri)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def artifacts(self) -> str | None:
        """Where new experiments keep their files. A server decides that itself."""
        return (self.file.parent / ARTIFACTS).as_uri() if self.file else None

    def open(self) -> MlflowClient:
        import sqlalchemy
        from mlflow import MlflowClient
        from mlflow.store.db.db_types import DATABASE_ENGINES
        from mlflow.utils.uri import get_uri_scheme

        if self.file and not self.file.exists():
            self._create(self.file)
        elif self.file:
            self._repair(self.file)
        elif not self.uri.startswith("sqlite:") and get_uri_scheme(self.uri) in DATABASE_ENGINES:
            # MLflow would retry a database that is down for 100 seconds.
            sqlalchemy.create_engine(self.uri, poolclass=sqlalchemy.NullPool).connect().close()
        return MlflowClient(self.uri)

    @contextmanager
    def opened(self) -> Iterator[MlflowClient]:
        """For a command that cannot go on without the store."""
        try:
            with mlflow_environment():
                yield self.open()
        except Exception as error:  # MLflow lets through the errors of HTTP, SQL and a missing driver.
            raise VsxError(f"Cannot open MLflow at {self}: {self.explain(error)}") from None

    def _create(self, file: Path) -> None:
        """One process builds the tables, in a draft, so that no race or kill leaves half a store."""
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        with self.lock():
            if not file.exists():
                with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as folder:
                    draft = Path(folder, file.name)
                    SqlAlchemyStore(_sqlite(draft), self.artifacts).engine.dispose()
                    draft.replace(file)

    def _repair(self, file: Path) -> None:
        """MLflow has no call that changes the folder of a run's files, or a param."""
        from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

        with closing(sqlite3.connect(file, timeout=LOCK_SECONDS)) as database, database:
            database.execute("PRAGMA secure_delete = ON")
            # Where the output has moved.
            database.create_function("here", 1, self._artifacts_here)
            # Where version 0.2.0 logged a secret.
            database.create_function(
                "hidden", 2, lambda key, value: settings_without_secrets({key: value})[key]
            )
            for table, column, mended in (
                ("experiments", "artifact_location", "here(artifact_location)"),
                ("runs", "artifact_uri", "here(artifact_uri)"),
                ("params", "value", "hidden(key, value)"),
            ):
                database.execute(f"UPDATE {table} SET {column} = {mended} WHERE {column} != {mended}")
            if database.total_changes:
                # A process remembers each run's folder, and would make the old one again.
                _artifact_repos_cache.clear()

    def _artifacts_here(self, uri: str | None) -> str | None:
        _, ours, rest = (uri or "").rpartition(f"/{ARTIFACTS}/")
        return f"{self.artifacts}/{rest}" if ours and uri and uri.startswith("file:") else uri

    def claim(self, sweep: str, *, alone: bool) -> IO[str] | None:
        """Held, until the result is closed or dropped, by whoever writes a sweep's runs to an embedded store.

        A driver waits for its turn. With `alone`, this raises BlockingIOError while a driver is at work.
        """
        if not self.file:
            return None
        held = self.file.with_name(f".{sweep[:12]}.lock").open("a+")
        try:
            fcntl.flock(held, fcntl.LOCK_EX | fcntl.LOCK_NB if alone else fcntl.LOCK_SH)
        except BaseException:
            held.close()
            raise
        return held

    def lock(self) -> FileLock:
        """Held by one process of this machine at a time."""
        folder = self.file.parent if self.file else user_data_path("vsx_ray") / "mlflow"
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / ".mlflow.lock", timeout=LOCK_SECONDS)


def _sqlite(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"
