"""The whole app in this process: a quick pass over every route and each rule of the gate."""

import gzip
import json
import shutil
import struct
import subprocess
import sys

import orjson
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tabserve.api.protocols import bodies
from tabserve.api.protocols.exchange import Post
from tabserve.api.routes import ROUTES
from tabserve.api.settings import Settings
from tabserve.errors import TabserveError
from tabserve.inputs.schema import validated
from tests.conftest import BUILTIN
from tests.live import in_process
from tests.samples import FLOWER

PREDICT = "/models/iris/predict"
CSV = {"content-type": "text/csv"}
TABLE = f"{','.join(FLOWER)}\n5.1,3.5,1.4,0.2\n"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    folder = tmp_path_factory.mktemp("app")
    shutil.copytree(BUILTIN / "iris" / "1", folder / "iris" / "1")
    with in_process(folder, max_cells=2000) as (client, _):
        yield client


def test_the_table_of_routes_decides_the_key_the_metrics_and_openapi(iris_folder):
    with in_process(iris_folder, api_key="k") as (client, _):
        for route in ROUTES:
            path = route.path.replace(":path", "").format(name="iris", version=1, file="x")
            status = client.request("POST" if isinstance(route, Post) else "GET", path).status_code
            assert (status == 401) == route.needs_key, path
        client.headers["authorization"] = "Bearer k"
        text = client.get("/metrics?format=prometheus").text
        assert all(f'route="{route.path}"' in text for route in ROUTES)
        for path, item in client.get("/openapi.json").json()["paths"].items():
            [(method, operation)] = item.items()
            refused = client.request(method, path, headers={"authorization": ""}).status_code == 401
            assert ("security" in operation) == refused


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (json.dumps([FLOWER]).encode(), {}),
        (json.dumps([FLOWER]).encode() + b" " * 200_000, {}),
        (gzip.compress(json.dumps([FLOWER]).encode(), mtime=0), {"content-encoding": "gzip"}),
    ],
)
def test_a_body_is_parsed_once_and_counted_once_wherever_it_goes(app, monkeypatch, body, headers):
    parsed, loads = [], orjson.loads
    monkeypatch.setattr(orjson, "loads", lambda text: parsed.append(1) or loads(text))
    before = app.get("/metrics").json()["models"]["iris"]["traffic"]
    assert app.post(PREDICT, content=body, headers=headers).json()["predictions"][0]["label"]
    assert app.post("/models/iris/explain", json=FLOWER).is_success
    after = app.get("/metrics").json()["models"]["iris"]["traffic"]
    assert len(parsed) == 2
    assert [after[key] - before[key] for key in ("rows", "requests")] == [1, 1]


def test_an_unknown_query_parameter_is_refused_with_the_nearest_one(app):
    for reply in app.post(f"{PREDICT}?verison=2", json=FLOWER), app.get("/models/iris?verison=2"):
        [fault] = reply.json()["detail"]
        assert (reply.status_code, fault["loc"]) == (422, ["query", "verison"])
        assert "Did you mean 'version'?" in fault["msg"]
    assert app.get("/health?cache=1").is_success


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        ("text/csv", "text/csv"),
        ("application/json;q=0.5, TEXT/CSV", "text/csv"),
        ("text/csv;q=0", "application/json"),
        ("text/csv; q=0.2, application/json", "application/json"),
        ("*/*", "application/json"),
    ],
)
def test_the_accept_header_is_weighed(app, accept, kind):
    reply = app.post(PREDICT, content=TABLE, headers=CSV | {"accept": accept})
    assert reply.headers["content-type"].startswith(kind)


def test_a_tables_notes_reach_the_caller(app):
    bare = "5.1,3.5,1.4,0.2\n"
    assert "no header" in app.post(PREDICT, content=bare, headers=CSV).json()["notes"][0]
    assert "no header" in app.post("/invocations", content=bare, headers=CSV).json()["notes"][0]
    as_csv = app.post(PREDICT, content=bare, headers=CSV | {"accept": "text/csv"})
    assert "no header" in as_csv.headers["tabserve-notes"]
    assert "notes" not in app.post(PREDICT, content=TABLE, headers=CSV).json()


def test_the_decimal_mark_applies_to_json_strings(app):
    written = FLOWER | {"petal_length": "1,400"}
    assert (
        app.post(f"{PREDICT}?decimal=,", json=written).json()
        == app.post(PREDICT, json=FLOWER).json()
    )


def test_tables_are_lenient_and_records_strict_unless_the_query_says_otherwise(app):
    gappy = FLOWER | {"sepal_width": None}
    extra = gappy | {"colour": "blue"}
    split = {"columns": list(extra), "data": [list(extra.values())]}
    tensor = {"name": "x", "shape": [1, 4], "datatype": "FP64", "data": list(gappy.values())}
    table = f"{','.join(extra)}\n5.1,,1.4,0.2,blue\n"
    requests = [
        (PREDICT, {"json": gappy}, False),
        ("/v2/models/iris/infer", {"json": {"inputs": [tensor]}}, False),
        ("/invocations", {"json": {"instances": [gappy]}}, False),
        ("/invocations", {"json": {"dataframe_records": [extra]}}, True),
        ("/invocations", {"json": {"dataframe_split": split}}, True),
        ("/invocations", {"content": table, "headers": CSV}, True),
        (PREDICT, {"content": table, "headers": CSV}, True),
    ]
    for path, body, is_table in requests:
        default, strict, lenient = (
            app.post(path + query, **body) for query in ("", "?strict=true", "?strict=false")
        )
        assert (strict.is_client_error, lenient.is_success) == (True, True), lenient.text
        assert default.content == (lenient if is_table else strict).content
        if is_table:
            assert "sepal_width" in lenient.json()["notes"][0]


def test_binary_outputs_hold_what_json_ones_do_and_nan_is_null_in_a_tensor(app):
    tensor = {"name": "x", "shape": [1, 4], "datatype": "FP64", "data": [5.1, None, 1.4, 0.2]}
    path, request = "/v2/models/iris/infer?strict=false", {"inputs": [tensor]}
    labels, chances = app.post(path, json=request).json()["outputs"]
    body = json.dumps(request | {"parameters": {"binary_data_output": True}})
    reply = app.post(path, content=body.replace("null", "NaN"))
    data = reply.content[int(reply.headers["inference-header-content-length"]) :]
    assert data == struct.pack("<I6s3d", 6, labels["data"][0].encode(), *chances["data"])


def test_kserves_v1_protocol(app):
    path = "/v1/models/iris:predict"
    for body in {"instances": [FLOWER]}, {"inputs": [list(FLOWER.values())]}:
        assert app.post(path, json=body).json() == {"predictions": ["setosa"]}
    refused = app.post(path, json={})
    assert (refused.status_code, list(refused.json())) == (400, ["error"])
    assert [app.get(each).json() for each in ("/", "/v1/models", "/v1/models/iris")] == [
        {"status": "alive"},
        {"models": ["iris"]},
        {"name": "iris", "ready": True},
    ]


def test_cells_count_the_features_and_the_probabilities_asked_for(app):
    assert app.post(PREDICT, json=[FLOWER] * 500).is_success
    for reply in (
        app.post(f"{PREDICT}_proba", json=[FLOWER] * 500),
        app.post(PREDICT, json=[{}] * 501),
        app.post(PREDICT, content="1,2,3,4\n" * 501, headers=CSV),
        app.post(PREDICT, json=[dict.fromkeys(FLOWER, 29)] * 400),
    ):
        assert reply.status_code == 413
        assert "TABSERVE_MAX_CELLS" in reply.json()["detail"]


def test_the_estimated_accuracy_is_the_mean_of_the_answers_probabilities(iris_folder):
    unsure = {"sepal_length": 6.0, "sepal_width": 2.7, "petal_length": 4.9, "petal_width": 1.6}
    with in_process(iris_folder) as (client, _):
        given = []
        for expected_after in None, "mean":
            given += client.post(PREDICT, json=[FLOWER, unsure] * 60).json()["predictions"]
            found = client.get("/metrics").json()["models"]["iris"]["expected"]["1"]
            mean = sum(each["probability"] for each in given) / len(given)
            assert found["estimated_accuracy"] == (expected_after and pytest.approx(mean, abs=1e-4))


@pytest.mark.parametrize("key", ["", "  "])
def test_an_empty_key_stops_the_server(monkeypatch, key):
    monkeypatch.setenv("TABSERVE_API_KEY", key)
    with pytest.raises(TabserveError, match="TABSERVE_API_KEY is set but empty"):
        validated(Settings, {}, "server option")


VALUES = st.recursive(
    st.none() | st.floats() | st.sampled_from(["NaN", '"NaN', "\\", "1e999", "é"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("Infinity"), inner),
    max_leaves=6,
)


@given(VALUES, st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_json_means_what_the_standard_library_reads(value, encoding):
    text = json.dumps([value], ensure_ascii=False)
    parsed = bodies.parse_json(text.encode(encoding), Settings())
    assert json.dumps(parsed, ensure_ascii=False) == text


def test_a_server_can_predict_before_fastapi_is_imported(models):
    script = (
        "import sys; from tabserve.api.server.app import Settings, create_app\n"
        "worker = create_app(Settings(models=sys.argv[1])); worker.close()\n"
        "print('iris' in worker.registry.models, 'fastapi' in sys.modules)"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, models], text=True)
    assert printed.split() == ["True", "False"]
