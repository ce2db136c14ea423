import json
import os
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest

from tests.live import free_port, running, serve
from tests.samples import DATA, command, customers, model_for

BIN = Path(__file__).parents[2] / ".venv-clients" / "bin"
MLSERVER_BIN = Path(__file__).parents[2] / ".venv-mlserver" / "bin"
QUIET = {"DO_NOT_TRACK": "1", "MLFLOW_DISABLE_TELEMETRY": "true"}
LABELS = ["setosa", "virginica"]


def run(*line):
    result = subprocess.run(
        line, capture_output=True, text=True, env=os.environ | QUIET, check=False
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def run_client(name, argument, programs=BIN):
    printed = run(programs / "python", Path(__file__).with_name("clients.py"), name, argument)
    return json.loads(printed.splitlines()[-1])


@pytest.mark.parametrize(
    ("name", "answers"),
    [
        ("triton", [LABELS, LABELS, ["stayed"]]),
        ("kserve", [LABELS, LABELS]),
        ("kserve_default", LABELS),
    ],
)
def test_a_client_works_unchanged(server, name, answers):
    assert run_client(name, server.url) == answers


def test_mlflows_client_works_unchanged_with_a_missing_value(iris_folder):
    with serve(iris_folder) as live:
        assert run_client("mlflow_client", live.url) == LABELS


def test_mlservers_codecs_work_unchanged(server):
    answers = run_client("mlserver_codecs", server.url, MLSERVER_BIN)
    assert answers == [LABELS, LABELS, ["stayed", "left"]]


@pytest.mark.parametrize("options", [[], ["--batch-size", "2"]])
def test_mlservers_command_works_unchanged(server, tmp_path, options):
    requests = [
        {"inputs": [{"name": "x", "shape": [1, 4], "datatype": "FP64", "data": row}]}
        for row in [[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]]
    ]
    asked, answered = tmp_path / "asked.txt", tmp_path / "answered.txt"
    asked.write_text("".join(f"{json.dumps(each)}\n" for each in requests))
    target = ["-u", f"127.0.0.1:{server.port}", "-m", "iris"]
    run(MLSERVER_BIN / "mlserver", "infer", *target, "-i", asked, "-o", answered, *options)
    replies = map(json.loads, answered.read_text().splitlines())
    assert sorted(reply["outputs"][0]["data"][0] for reply in replies) == LABELS


def test_a_generated_client_works_on_every_route(models, tmp_path):
    """Beside the usual models is one whose name and labels could collide in generated code."""
    folder = shutil.copytree(models, tmp_path / "models")
    frame = customers().replace({"left": "A+", "stayed": "A-"})
    model_for(frame, folder, "metrics", estimator="lda")
    with serve(folder, "--journal", tmp_path / "journal.db") as live:
        script = Path(__file__).with_name("generated_client.py")
        called = json.loads(run(BIN / "python", script, live.url, tmp_path).splitlines()[-1])
        assert sorted(called) == sorted(live.client.get("/openapi.json").json()["paths"])


def test_replies_match_those_of_a_real_mlflow_server(tmp_path):
    run_client("save_for_mlflow", tmp_path)
    imported = command(
        "import",
        tmp_path / "model.joblib",
        "--data",
        DATA / "iris.csv",
        "--name",
        "m",
        cwd=tmp_path,
    )
    assert imported.returncode == 0, imported.stderr
    frame, port = pd.read_csv(DATA / "iris.csv").iloc[::7, :4], free_port()
    bodies = [
        {"dataframe_split": frame.to_dict("split")},
        {"dataframe_records": frame.to_dict("records"), "params": {}},
        {"instances": frame.to_numpy().tolist()},
        {"inputs": frame.to_numpy().tolist()},
    ]
    line = [
        BIN / "mlflow",
        "models",
        "serve",
        "-m",
        tmp_path / "mlflow",
        "--env-manager",
        "local",
        "-h",
        "127.0.0.1",
        "-p",
        port,
    ]
    path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    with (
        running(line, port, "/ping", tmp_path, PATH=path, **QUIET) as theirs,
        serve(tmp_path / "models") as ours,
    ):
        assert ours.client.get("/ping").text == theirs.client.get("/ping").text
        good = [{"json": body} for body in bodies]
        good.append({"content": frame.to_csv(index=False), "headers": {"content-type": "text/csv"}})
        parquet = {"content-type": "application/vnd.apache.parquet"}
        good.append({"content": frame.to_parquet(), "headers": parquet})
        for request in good:
            mine, real = (live.client.post("/invocations", **request) for live in (ours, theirs))
            assert (mine.status_code, mine.json()) == (200, real.json())
        for body in {"nothing": 1}, bodies[2] | bodies[3], {"inputs": [[1, 2]]}:
            mine, real = (live.client.post("/invocations", json=body) for live in (ours, theirs))
            assert (mine.status_code, mine.json()["error_code"]) == (
                real.status_code,
                real.json()["error_code"],
            )
