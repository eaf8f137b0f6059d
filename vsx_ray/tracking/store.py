"""Which MLflow store a sweep uses, and opening it."""

import os
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

from filelock import FileLock
from platformdirs import user_data_path

from vsx_ray.config.report import MlflowSettings
from vsx_ray.report.formats import without_credentials
from vsx_ray.storage import Location, identity

if TYPE_CHECKING:
    from mlflow import MlflowClient

LOCK_SECONDS = 120


@dataclass(frozen=True)
class Store:
    uri: str
    # Set for the embedded store.
    file: Path | None = None

    @classmethod
    def of(cls, output: Location, settings: MlflowSettings) -> "Store":
        if uri := settings.uri or os.environ.get("MLFLOW_TRACKING_URI"):
            return cls(uri)
        # SQLite needs a real file, so the store of a bucket is kept on this machine.
        local = user_data_path("vsx_ray") / "mlflow" / identity(output.uri.rstrip("/"))[:12]
        file = (Path(output.uri) if output.is_local else local) / "mlflow.db"
        return cls(_sqlite(file), file)

    def __str__(self) -> str:
        return str(self.file or without_credentials(self.uri))

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def artifacts(self) -> str | None:
        """Where new experiments keep their files. A server decides that itself."""
        return (self.file.parent / "mlflow-artifacts").as_uri() if self.file else None

    def open(self) -> "MlflowClient":
        import sqlalchemy
        from mlflow import MlflowClient
        from mlflow.store.db.db_types import DATABASE_ENGINES
        from mlflow.utils.uri import get_uri_scheme

        if self.file and not self.file.exists():
            self._create(self.file)
        elif not self.uri.startswith("sqlite:") and get_uri_scheme(self.uri) in DATABASE_ENGINES:
            # MLflow would retry a database that is down for 100 seconds.
            sqlalchemy.create_engine(self.uri, poolclass=sqlalchemy.NullPool).connect().close()
        return MlflowClient(self.uri)

    def _create(self, file: Path) -> None:
        """One process builds the tables, in a draft, so that no race or kill leaves half a store."""
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

        with self.lock():
            if not file.exists():
                with tempfile.TemporaryDirectory(dir=file.parent, prefix=".") as folder:
                    draft = Path(folder, file.name)
                    SqlAlchemyStore(_sqlite(draft), self.artifacts).engine.dispose()
                    draft.replace(file)

    def lock(self) -> FileLock:
        """Held by one process of this machine at a time."""
        folder = self.file.parent if self.file else user_data_path("vsx_ray") / "mlflow"
        folder.mkdir(parents=True, exist_ok=True)
        return FileLock(folder / ".mlflow.lock", timeout=LOCK_SECONDS)


def _sqlite(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"
