import io

import pandas as pd
import pytest
from distributed import Client, LocalCluster, get_task_stream

import tabserve
from tests.samples import command, customers


@pytest.mark.filterwarnings("ignore")
def test_a_cluster_gives_the_same_model_and_the_same_scores(tmp_path):
    customers(classes=3).to_csv(tmp_path / "c.csv", index=False)
    customers(60_000, 3, seed=1).to_csv(tmp_path / "new.csv", index=False)
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    outputs = []
    with (
        LocalCluster(**options) as cluster,
        Client(cluster) as client,
        get_task_stream(client) as tasks,
    ):
        for where in [], ["--dask", cluster.scheduler_address]:
            for line in "train c.csv --target outcome", "predict c new.csv":
                result = command(*line.split(), *where, cwd=tmp_path)
                assert result.returncode == 0, result.stderr
            outputs.append(result.stdout)
    ran = " ".join(str(task["key"]) for task in tasks.data)
    assert "predict_fold" in ran
    assert "score" in ran
    local, remote = (tabserve.load(tmp_path / "models/c" / version) for version in "12")
    assert local.predict_proba(customers(seed=2)).equals(remote.predict_proba(customers(seed=2)))
    here, there = (pd.read_csv(io.StringIO(text)).drop(columns="model_version") for text in outputs)
    assert len(here) == 60_000
    # The blocks of rows differ, and BLAS rounds a net's sums by a row's place in its block.
    pd.testing.assert_frame_equal(here, there, rtol=0, atol=1e-14)
