"""Bodies in every format that the command line reads, and reasons in a CSV reply."""

import bz2
import gzip
import io
import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from tests.live import serve
from tests.samples import DATA, FLOWER, command, customers

PREDICT = "/models/customers/predict_proba"
AS_CSV = {"content-type": "text/csv", "accept": "text/csv"}
ROWS = customers(30, seed=1)


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def zipped(content):
    def write(stream):
        with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("rows.csv", content)

    return written(write)


FORMATS = {
    "parquet": lambda frame: frame.to_parquet(),
    "xlsx": lambda frame: written(lambda stream: frame.to_excel(stream, index=False)),
    "gzip": lambda frame: gzip.compress(frame.to_csv(index=False).encode()),
    "bzip2": lambda frame: bz2.compress(frame.to_csv(index=False).encode()),
    "zip": lambda frame: zipped(frame.to_csv(index=False)),
    "zipped parquet": lambda frame: zipped(frame.to_parquet()),
}


@pytest.mark.parametrize("kind", FORMATS)
@pytest.mark.parametrize("content_type", ["text/csv", "application/octet-stream", None])
def test_a_binary_table_scores_as_its_csv_does(client, kind, content_type):
    plain = client.post(
        PREDICT, content=ROWS.to_csv(index=False), headers={"content-type": "text/csv"}
    )
    headers = {"content-type": content_type} if content_type else {}
    reply = client.post(PREDICT, content=FORMATS[kind](ROWS), headers=headers)
    assert len(plain.json()["predictions"]) == len(ROWS)
    assert reply.json() == plain.json()


def test_every_route_with_rows_takes_parquet(client):
    body, headers = ROWS.to_parquet(), {"content-type": "application/vnd.apache.parquet"}

    def post(path):
        return client.post(path, content=body, headers=headers).json()

    labels = [each["label"] for each in post(PREDICT)["predictions"]]
    assert post("/invocations?model=customers")["predictions"] == labels
    assert [each["label"] for each in post("/models/customers/explain")["predictions"]] == labels
    assert post("/models/customers/evaluate")["accuracy"] == (ROWS.outcome == labels).mean()
    assert "/models/<name>/predict" in post("/predict")["detail"][0]["msg"]


def test_json_lines_are_a_table(client):
    body = ROWS.to_json(orient="records", lines=True)
    reply = client.post(PREDICT, content=body, headers={"content-type": "application/x-ndjson"})
    assert len(reply.json()["predictions"]) == len(ROWS)


def test_json_that_looks_like_an_archive_is_still_json(client):
    body = json.dumps(FLOWER | {"species": "?"})
    body = body.replace("?", "ustar ".rjust(257 + 6 - body.index("?")))
    assert body[257:263] == "ustar "
    assert client.post("/models/iris/predict", content=body).json()["label"] == "setosa"


def test_a_sheet_can_be_picked(client):
    def write(stream):
        with pd.ExcelWriter(stream) as book:
            ROWS[:5].to_excel(book, sheet_name="May", index=False)
            ROWS[5:].to_excel(book, sheet_name="June", index=False)

    body = written(write)
    assert "'May', 'June'" in client.post(PREDICT, content=body).json()["detail"][0]["msg"]
    assert len(client.post(f"{PREDICT}?sheet=May", content=body).json()["predictions"]) == 5


@pytest.mark.parametrize("kind", FORMATS)
def test_a_file_that_was_cut_short_is_refused(client, kind):
    body = FORMATS[kind](ROWS)
    assert client.post(PREDICT, content=body[: len(body) // 2]).status_code == 422


def test_a_format_that_is_not_read_is_named(client):
    reply = client.post(PREDICT, content=b"%PDF-1.7 ...", headers=AS_CSV)
    assert "a PDF document" in reply.json()["detail"][0]["msg"]


@pytest.mark.slow
def test_the_limits_hold_for_what_a_small_file_unpacks_to(iris_folder):
    flowers = pd.DataFrame([FLOWER] * 4000)
    notes = pa.DictionaryArray.from_arrays(np.zeros(4000, np.int32), ["x" * 500_000])
    table = pa.Table.from_pandas(flowers).append_column("notes", notes)
    bodies = {
        "5,000 rows": pd.concat([flowers] * 2).to_parquet(),
        "limit of 1 MB": gzip.compress(flowers.assign(notes="x" * 300).to_csv().encode()),
        "memory": written(lambda stream: pyarrow.parquet.write_table(table, stream)),
    }
    with serve(iris_folder, max_rows=5000, max_body_bytes=2**20) as live:
        for limit, body in bodies.items():
            reply = live.client.post("/models/iris/predict", content=body)
            assert (reply.status_code, limit in reply.text) == (413, True), reply.text
        assert live.client.post("/models/iris/predict", content=flowers.to_parquet()).is_success
        assert live.megabytes() < 400


@pytest.mark.parametrize("label", [None, "virginica"])
def test_a_csv_reply_has_the_reasons_that_the_command_gives(client, models, label):
    flags = ["--for", label] if label else []
    bulk = command("predict", "iris", DATA / "iris.csv", "--models", models, "--reasons", 2, *flags)
    reply = client.post(
        "/models/iris/predict",
        params={"reasons": 2, "trial": True} | ({"label": label} if label else {}),
        content=(DATA / "iris.csv").read_bytes(),
        headers=AS_CSV,
    )
    served, scored = (pd.read_csv(io.StringIO(text)) for text in (reply.text, bulk.stdout))
    assert "contribution_2" in served
    pd.testing.assert_frame_equal(served, scored)


def test_reasons_are_refused_where_the_reply_could_not_hold_them(client):
    for path, body in [
        ("/models/iris/predict", FLOWER),
        ("/predict", {"model": "iris", "features": FLOWER}),
    ]:
        [fault] = client.post(f"{path}?reasons=2", json=body).json()["detail"]
        assert fault["loc"] == ["query", "reasons"]
    long = pd.DataFrame([FLOWER] * 10_001).to_csv(index=False)
    reply = client.post("/models/iris/predict?reasons=1", content=long, headers=AS_CSV)
    assert (reply.status_code, "10,000 rows" in reply.text) == (413, True)


def test_a_table_with_no_rows_gets_a_header_with_the_reasons(client):
    reply = client.post("/models/iris/predict?reasons=1", content=",".join(FLOWER), headers=AS_CSV)
    assert reply.text.endswith(",model_version,reason_1,contribution_1\n")
