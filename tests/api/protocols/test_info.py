import re

import numpy as np
import pandas as pd
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.live import serve
from tests.samples import DATA, FLOWER, customers, model_for, records

SCRAPER = (
    "application/openmetrics-text;version=1.0.0;q=0.5,text/plain;version=0.0.4;q=0.3,*/*;q=0.1"
)


def samples(client, name):
    text = client.get("/metrics", headers={"accept": SCRAPER}).text
    return [
        s
        for family in text_string_to_metric_families(text)
        for s in family.samples
        if s.name == name
    ]


def test_models_are_listed_and_described(client):
    assert {"auto-origin", "iris", "tumor"} <= {
        each["name"] for each in client.get("/models").json()["models"]
    }
    tumor = client.get("/models/tumor").json()
    assert "not a medical device" in tumor["description"]
    assert (tumor["labels"], tumor["engine"], tumor["versions"]) == (
        ["benign", "malignant"],
        "compiled",
        ["1"],
    )
    assert [each["name"] for each in tumor["schema"]["features"] if each["optional"]] == [
        "bare_nuclei"
    ]
    assert client.get("/models/nothing").status_code == 404


def test_every_openapi_example_gets_a_200(client):
    tried = 0
    for path, item in client.get("/openapi.json").json()["paths"].items():
        operation = item.get("post", {})
        query = {
            each["name"]: each["example"]
            for each in operation.get("parameters", ())
            if "example" in each
        }
        for kind, body in operation.get("requestBody", {}).get("content", {}).items():
            for example in [each["value"] for each in body.get("examples", {}).values()] or [
                body["example"]
            ]:
                content = {"content": example} if kind == "text/csv" else {"json": example}
                response = client.post(
                    path, params=query, headers={"content-type": kind}, **content
                )
                assert response.status_code == 200, (path, response.text)
                tried += 1
    assert tried > 60


def test_openapi_has_units_and_bounds(client):
    field = client.get("/openapi.json").json()["components"]["schemas"]["iris.record"][
        "properties"
    ]["petal_width"]
    assert (field["minimum"], field["maximum"]) == (0, 30)
    assert "Unit: cm." in field["description"]


@pytest.mark.parametrize(
    ("model", "file"), [("iris", "iris"), ("tumor", "tumor"), ("auto-origin", "auto")]
)
def test_the_example_is_no_training_row(client, model, file):
    example = client.get(f"/models/{model}").json()["example"]
    assert example not in records(pd.read_csv(DATA / f"{file}.csv")[list(example)])


@pytest.mark.parametrize("page", ["/", "/docs", "/models/iris/report"])
def test_pages_load_nothing_from_another_host(client, page):
    response = client.get(page, headers={"accept": "text/html"})
    assert "default-src" in response.headers["content-security-policy"]
    for link in re.findall(r'(?:src|href)="(?!data:)([^"]+)"', response.text):
        assert not link.startswith(("http", "/"))
        assert client.get(f"/{link}").status_code == 200


def test_the_report_keeps_users_text_as_text(client):
    page = client.get("/models/awkward/report").text
    assert "&lt;img src=x" in page
    assert not re.search("<img src=x|<i>yes|<b>bold", page)
    assert "displacement that it has never seen" in client.get("/models/auto-origin/report").text


@pytest.mark.parametrize(
    "accept",
    ["*/*", "text/html,application/xml;q=0.9,*/*;q=0.8", "application/json, text/plain, */*"],
)
def test_metrics_are_json_for_people(client, accept):
    evaluation = client.get("/metrics", headers={"accept": accept}).json()["models"]["iris"][
        "evaluation"
    ]
    assert evaluation["accuracy"] >= 0.97
    assert "cross-validation" in evaluation["method"]


def test_traffic_is_counted_exactly_and_trials_are_not(server, client):
    before = server.traffic("iris")
    client.post("/models/iris/predict", json=[FLOWER] * 3)
    client.post("/predict", json={"model": "iris", "features": {}})
    client.post("/models/iris/predict?trial=true", json=FLOWER)
    client.post("/models/iris/explain", json=FLOWER)
    client.post("/models/iris/evaluate", json=[FLOWER | {"species": "setosa"}])
    after = server.traffic("iris")
    assert [after[key] - before[key] for key in ("rows", "requests", "errors")] == [3, 2, 1]
    assert after["labels"]["setosa"] - before["labels"]["setosa"] == 3
    assert after["latency"]["p50_ms"] > 0
    assert [
        s.value for s in samples(client, "tabserve_rows_total") if s.labels["model"] == "iris"
    ] == [after["rows"]]


def test_metric_labels_never_hold_what_a_client_typed(client):
    client.get("/typed-path")
    client.get("/models/typed-name")
    client.post("/models/typed-name/predict", json=FLOWER)
    client.post("/predict", json={"model": "typed-name", "features": FLOWER})
    assert "typed" not in client.get("/metrics?format=prometheus").text
    assert {"/models/{name}", "other"} <= {
        s.labels["route"] for s in samples(client, "tabserve_requests_total")
    }


def test_drift_waits_for_rows_then_shows_only_the_feature_that_moved(iris_folder):
    flowers = pd.read_csv(DATA / "iris.csv").sample(300, replace=True, random_state=0)
    with serve(iris_folder) as live:

        def drift_after(frame):
            live.client.post("/models/iris/predict", json=records(frame))
            return live.client.get("/metrics").json()["models"]["iris"]["drift"]["1"]["features"]

        assert drift_after(flowers[:100]) == {}
        assert max(drift_after(flowers[100:]).values()) < 0.1
        moved = drift_after(pd.concat([flowers] * 3).assign(sepal_width=np.float64(4.2)))
        assert [name for name, index in moved.items() if index > 0.25] == ["sepal_width"]
        assert len(samples(live.client, "tabserve_drift_index")) == 4


def test_a_date_that_moves_on_is_no_drift(tmp_path):
    frame = customers(250)[["age", "outcome"]]
    frame.insert(0, "day", pd.date_range("2024-01-01", periods=250))
    model_for(frame, tmp_path, estimator="logistic", time=False)
    with serve(tmp_path) as live:
        live.client.post("/models/model/predict", json=records(frame.assign(day="2030-01-01")))
        drift = live.client.get("/metrics").json()["models"]["model"]["drift"]["1"]
    assert list(drift["features"]) == ["age"]
