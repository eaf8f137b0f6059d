"""The address that `vsx ui` prints: a page of our own beside MLflow's, which makes a sweep's view the browser's.

MLflow shows a shared view only until the next reload, and keeps a browser's own view in its local storage. This
page stores the sweep's view there, as the UI's "Override saved view" does, and then goes on to the runs table.
"""

from pathlib import Path
from typing import Any

ADDRESS, APP = "/vsx", "vsx"

_PAGE = r"""<!doctype html>
<meta charset="utf-8">
<title>MLflow</title>
<script type="module">
  let target = location.hash;
  try {
    const [path, query] = location.hash.split("?");
    const id = path.match(/experiments\/(\w+)/)[1], parameters = new URLSearchParams(query);
    const reply = await (await fetch(`/ajax-api/2.0/mlflow/experiments/get?experiment_id=${id}`)).json();
    const tag = `mlflow.sharedViewState.${parameters.get("viewStateShareKey")}`;
    const state = JSON.parse(reply.experiment.tags.find(one => one.key === tag).value).state;
    // What the user has changed since stays, until the sweep has another view.
    if (localStorage.getItem(`vsx-view-${id}`) !== state) {
      localStorage.setItem(`MLflowLocalStorage-1.1-ExperimentPage-["${id}"]-ReactComponentState`, state);
      localStorage.setItem(`vsx-view-${id}`, state);
    }
    // Or the assistant's panel would open over the columns.
    localStorage.setItem("mlflow.assistant.fab.autoOpenedOnFirstLoad_v1", "true");
    // As the UI's "Model training" switch does, since its link to a run leaves the mode out.
    localStorage.setItem("mlflow.workflowType_v1", JSON.stringify(parameters.get("workflowType")));
    parameters.delete("viewStateShareKey");
    target = `${path}?${parameters}`;
  } finally {
    location.replace(`/${target}`);
  }
</script>
"""


def create_app() -> Any:
    """MLflow's server, unchanged, with this one page more."""
    from mlflow.server import app
    from mlflow.server.fastapi_app import create_fastapi_app

    app.add_url_rule(f"{ADDRESS}/", APP, lambda: _PAGE)
    return create_fastapi_app(app)


def register(folder: Path) -> None:
    """Lets `mlflow server --app-name` find the app if `folder` is on its path, however vsx_ray was installed."""
    (info := folder / f"{APP}_start_page-1.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {APP}-start-page\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[mlflow.app]\n{APP} = {__name__}:create_app\n")
