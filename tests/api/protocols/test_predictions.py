import gzip
import io
import json

import joblib
import numpy as np
import pandas as pd
import pytest

from tests.conftest import awkward_table
from tests.samples import DATA, FLOWER, customers, records

CUSTOMER = {
    "age": 40,
    "spend": 20.5,
    "visits": 2,
    "plan": "Plus",
    "region": "north",
    "member": True,
}
CSV = {"content-type": "text/csv"}


def proba(client, record, model="customers"):
    return client.post(f"/models/{model}/predict_proba", json=record)


def faults(response):
    assert response.status_code == 422, response.text
    return response.json()["detail"]


def test_one_record_gets_the_contracts_fields(client):
    answer = client.post("/predict", json={"model": "iris", "features": FLOWER}).json()
    assert answer == {
        "model": "iris",
        "version": "1",
        "label": "setosa",
        "probability": pytest.approx(1, abs=0.01),
        "warnings": [],
    }


def test_probabilities_are_named_and_the_label_is_the_most_probable(client):
    rows = records(pd.read_csv(DATA / "auto.csv"))
    answer = client.post("/predict_proba", json={"model": "auto-origin", "instances": rows}).json()
    assert len(answer["predictions"]) == 392
    for each in answer["predictions"]:
        shares = each["probabilities"]
        assert set(shares) == {"North America", "Europe", "Asia"}
        assert sum(shares.values()) == pytest.approx(1)
        assert each["probability"] == shares[each["label"]] == max(shares.values())


def test_every_door_agrees_with_the_fitted_pipeline(client, models):
    frame = customers(40, seed=5)
    expected = joblib.load(models / "customers/1/pipeline.joblib").predict_proba(frame)
    backwards = frame[frame.columns[::-1]]
    batch = proba(client, records(backwards)).json()["predictions"]
    alone = [proba(client, record).json() for record in records(frame)]
    table = client.post(
        "/models/customers/predict_proba", content=backwards.to_csv(index=False), headers=CSV
    )
    assert [each["probabilities"] for each in alone] == [each["probabilities"] for each in batch]
    assert table.json()["predictions"] == batch
    np.testing.assert_allclose(
        [list(each["probabilities"].values()) for each in batch], expected, atol=1e-9, rtol=0
    )


@pytest.mark.parametrize(("model", "kind"), [("flags", bool), ("digits", int), ("customers", str)])
def test_a_label_keeps_its_type(client, model, kind):
    assert type(proba(client, CUSTOMER, model).json()["label"]) is kind


@pytest.mark.parametrize(
    "change",
    [
        {"age": 40.0},
        {"age": "40"},
        {"plan": " PLUS "},
        {"member": "true"},
        {"id": "x", "outcome": [1]},
    ],
)
def test_equivalent_input_gives_the_same_result(client, change):
    assert proba(client, CUSTOMER | change).json() == proba(client, CUSTOMER).json()


def test_absent_is_null_with_a_warning(client):
    null = proba(client, CUSTOMER | {"spend": None}).json()
    absent = proba(client, {key: value for key, value in CUSTOMER.items() if key != "spend"}).json()
    assert null["warnings"] == []
    assert [(each["feature"], each["code"]) for each in absent["warnings"]] == [("spend", "absent")]
    assert absent["probabilities"] == null["probabilities"]


@pytest.mark.parametrize(
    "value",
    [
        "null",
        "NaN",
        "Infinity",
        "1e999",
        '"inf"',
        '"nan"',
        "true",
        '"tall"',
        "[1]",
        "{}",
        "-1",
        "31",
        "9" * 400,
    ],
)
def test_a_bad_number_is_refused_by_row_and_field(client, value):
    bad = json.dumps(FLOWER).replace("1.4", value)
    body = f'{{"model": "iris", "instances": [{json.dumps(FLOWER)}, {bad}]}}'
    [fault] = faults(client.post("/predict", content=body))
    assert fault["loc"] == ["body", "instances", 1, "petal_length"]
    assert set(fault) == {"loc", "msg", "type"}


def test_a_misspelt_field_gets_the_nearest_name(client):
    record = {key.replace("petal_width", "petal_widht"): value for key, value in FLOWER.items()}
    found = {fault["type"]: fault for fault in faults(proba(client, record, "iris"))}
    assert found["missing"]["loc"] == ["body", "petal_width"]
    assert "Did you mean 'petal_width'?" in found["extra_forbidden"]["msg"]


def test_an_unknown_category_is_refused_unless_new_ones_keep_coming(client):
    assert "'Plus'" in faults(proba(client, CUSTOMER | {"plan": "Plsu"}))[0]["msg"]
    example = client.get("/models/awkward").json()["example"]
    new, rare = (
        proba(client, example | {"city": city}, "awkward").json() for city in ("Lima", "town 3")
    )
    assert [each["code"] for each in new["warnings"]] == ["unknown_category"]
    assert new["probabilities"] == rare["probabilities"]


@pytest.mark.parametrize("value", [200, 1e308, -1e308])
def test_a_number_outside_the_training_range_is_scored_with_a_warning(client, value):
    answer = proba(client, CUSTOMER | {"age": value, "spend": -value}).json()
    assert set(answer["warnings"][0]) == {"feature", "code", "message"}
    assert answer["warnings"][0]["feature"] == "age"
    assert sum(answer["probabilities"].values()) == pytest.approx(1)


def test_an_empty_list_gets_no_predictions(client):
    assert proba(client, []).json()["predictions"] == []
    assert (
        client.post("/predict", json={"model": "auto-origin", "instances": []}).json()[
            "predictions"
        ]
        == []
    )


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"{",
        b"null",
        b"[]",
        b"3",
        b"\xff\xfe\x00",
        b'{"model": 3}',
        b'{"model": "iris"}',
        b'{"model": "iris", "features": {}}',
        b'{"model": "iris", "features": [1, 2, 3, 4]}',
        b'{"model": "iris", "instances": {}}',
        b'{"model": "iris", "instances": ["abcd", null]}',
        b'{"model": "iris", "features": {}, "instances": []}',
        b'{"model": "iris", "features": {"\\ud800": 1}}',
    ],
)
def test_a_malformed_body_is_a_422(client, body):
    assert faults(client.post("/predict", content=body))[0]["loc"][0] == "body"


def test_the_list_of_faults_is_capped(client):
    assert len(faults(proba(client, [dict.fromkeys(FLOWER, "x")] * 5000, "iris"))) == 20


def test_unknown_models_and_versions_name_those_that_exist(client):
    missing = client.post("/predict", json={"model": "irs", "features": FLOWER})
    assert missing.status_code == 404
    assert "'iris'" in missing.json()["detail"]
    for version in "7", "../../tumor/1":
        missing = client.post("/models/iris/predict", params={"version": version}, json=FLOWER)
        assert missing.status_code == 404
        assert "versions are: '1'" in missing.json()["detail"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("headers", [{}, {"content-type": "application/x-www-form-urlencoded"}])
def test_json_is_read_however_it_was_saved_or_labelled(client, encoding, headers):
    body = json.dumps(FLOWER).encode(encoding)
    assert (
        client.post("/models/iris/predict", content=body, headers=headers).json()["label"]
        == "setosa"
    )


def test_a_compressed_body_is_read(client):
    body = gzip.compress(json.dumps(FLOWER).encode())
    answer = client.post("/models/iris/predict", content=body, headers={"content-encoding": "gzip"})
    assert answer.json()["label"] == "setosa"


def test_any_column_name_works_and_every_training_row_passes(client):
    frame = awkward_table()
    names = [each["name"] for each in client.get("/models/awkward").json()["schema"]["features"]]
    assert names == list(frame.columns[:-1])
    by_json = proba(client, records(frame.astype({"joined": str})), "awkward").json()
    by_csv = client.post(
        "/models/awkward/predict_proba", content=frame.to_csv(index=False), headers=CSV
    ).json()
    assert by_json == by_csv
    # A category that only one row had is not stored, so it counts as rare.
    warned = [[w["code"] for w in each["warnings"]] for each in by_json["predictions"]]
    assert warned == [["unknown_category"] if "town" in city else [] for city in frame.city]


def test_csv_comes_back_as_csv_with_formulas_kept_as_text(client):
    body = awkward_table().to_csv(index=False)
    answer = client.post(
        "/models/awkward/predict", content=body, headers=CSV | {"accept": "text/csv"}
    )
    scored = pd.read_csv(io.StringIO(answer.text), dtype=str, keep_default_na=False)
    assert list(scored.columns[-5:]) == [
        "predicted_label",
        "probability_<i>yes</i>",
        "probability_=no",
        "warnings",
        "model_version",
    ]
    assert set(scored["predicted_label"]) == {"<i>yes</i>", "'=no"}
    assert set(scored["zip"]) == {"01234", "00501", "99950"}
    assert scored["a b"].astype(float).tolist() == awkward_table()["a b"].tolist()


def test_a_bad_csv_cell_is_refused_by_row_field_and_line(client):
    body = f"{','.join(FLOWER)}\n\n5,3,1,0.2\n5,x,1,0.2\n"
    [fault] = faults(client.post("/models/iris/predict", content=body, headers=CSV))
    assert fault["loc"] == ["body", 1, "sepal_width"]
    assert fault["msg"].startswith("Line 4:")


def test_a_get_on_a_prediction_route_says_to_post(client):
    response = client.get("/predict")
    assert (response.status_code, response.headers["allow"]) == (405, "POST")


def test_sets_are_added_only_when_asked_for(client):
    unsure = {"sepal_length": 6.0, "sepal_width": 2.7, "petal_length": 4.9, "petal_width": 1.6}
    assert "set" not in proba(client, unsure, "iris").json()
    answer = client.post("/models/iris/predict?coverage=0.99", json=[unsure, FLOWER]).json()
    assert [each["set"] for each in answer["predictions"]] == [
        ["versicolor", "virginica"],
        ["setosa"],
    ]


@pytest.mark.parametrize(
    ("level", "words"), [("0.999", "this model has 150"), ("1", "less than 1"), ("x", "number")]
)
def test_a_coverage_that_cannot_be_met_says_so(client, level, words):
    [fault] = faults(client.post(f"/models/iris/predict?coverage={level}", json=FLOWER))
    assert fault["loc"] == ["query", "coverage"]
    assert words in fault["msg"]


@pytest.mark.parametrize("model", ["iris", "tumor", "auto-origin", "awkward"])
def test_contributions_and_base_add_up_to_the_probability(client, model):
    example = client.get(f"/models/{model}").json()["example"]
    answer = client.post(f"/models/{model}/explain", json=example).json()
    assert list(answer["contributions"]) == list(example)
    assert answer["probability"] == proba(client, example, model).json()["probability"]
    assert answer["base"] + sum(answer["contributions"].values()) == pytest.approx(
        answer["probability"], abs=1e-9
    )


def test_evaluate_takes_labels_by_name_or_by_code(client):
    frame = pd.read_csv(DATA / "auto.csv")
    coded = client.post(
        "/models/auto-origin/evaluate", content=frame.to_csv(index=False), headers=CSV
    ).json()
    named = frame.assign(origin=frame.origin.map({1: "north america", 2: "Europe", 3: "Asia"}))
    assert client.post("/models/auto-origin/evaluate", json=records(named)).json() == coded
    assert coded["rows"] == 392
    wrong = client.post("/models/iris/evaluate", json=[FLOWER | {"species": "rose"}])
    assert faults(wrong)[0]["loc"] == ["body", 0, "species"]


@pytest.mark.parametrize(
    ("query", "body"),
    [
        ("encoding=utf-7", "1,2,3,4"),
        ("", "5.1\n5,3,1,0.2\n5,3,1,0.2"),
        ("", '1.500,3,1,1\n"2,5",3,1,1'),
    ],
)
def test_csv_that_could_be_misread_is_refused(client, query, body):
    assert faults(client.post(f"/models/iris/predict?{query}", content=body, headers=CSV))


def test_an_integer_beyond_any_float_is_refused_without_bounds_too(client):
    assert faults(proba(client, CUSTOMER | {"age": 10**400}))[0]["type"] == "finite_number"
