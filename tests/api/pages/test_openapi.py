"""The OpenAPI document against the server that it describes."""

import json
import re

import pytest
from jsonschema import Draft202012Validator

from tabserve.bundles import store
from tests.live import in_process, serve
from tests.samples import customers, model_for

JSON = "application/json"


def closed(schema):
    """The schema with every object held to its listed keys, so that a missing one shows."""
    if isinstance(schema, list):
        return list(map(closed, schema))
    if not isinstance(schema, dict):
        return schema
    found = {key: closed(value) for key, value in schema.items()}
    if schema.get("type") == "object" and "properties" in schema:
        found.setdefault("additionalProperties", False)
    return found


def checker(spec):
    components = closed(spec["components"])

    def check(value, described):
        assert described["schema"] not in ({}, {"type": "object"})
        Draft202012Validator({"components": components, **described["schema"]}).validate(value)

    return check


def example_query(operation, title=None):
    query = {}
    for each in operation.get("parameters", ()):
        if each["name"] == "model" and title in each["schema"]["enum"]:
            query["model"] = title
        elif "example" in each:
            query[each["name"]] = each["example"]
    return query


def exchanges(spec):
    """Each documented reply, with the request that it is said to answer."""
    for path, item in spec["paths"].items():
        if operation := item.get("post"):
            bodies = {"The body {}": (JSON, {"schema": None}, {})}
            for kind, described in operation["requestBody"]["content"].items():
                for title, example in described.get("examples", {}).items():
                    bodies[title] = kind, described, example["value"]
            answered = set()
            for status, response in operation["responses"].items():
                for accept, reply in response["content"].items():
                    for title, example in reply.get("examples", {}).items():
                        answered.add((title, status == "200"))
                        query = example_query(operation, title)
                        yield path, query, bodies[title], accept, int(status), reply, example
            assert answered >= {(title, True) for title in list(bodies)[1:]}, path


def without_new_ids(text):
    return re.sub(r"p[0-9a-f]{16}-[0-9a-f]{8}", "ID", text)


def check_examples(client, spec):
    check, count = checker(spec), 0
    for path, query, (kind, described, body), accept, status, reply, example in exchanges(spec):
        content = json.dumps(body) if kind == JSON else body
        headers = {"content-type": kind, "accept": accept}
        real = client.post(path, params=query, content=content, headers=headers)
        assert real.status_code == status, (path, real.text)
        documented = example["value"]
        if accept == JSON:
            check(real.json(), reply)
            documented = json.dumps(documented)
        given = json.dumps(real.json()) if accept == JSON else real.text
        assert without_new_ids(given) == without_new_ids(documented), path
        if status == 200:
            check(body, described)
        count += 1
    return count


@pytest.fixture(scope="module")
def spec(server):
    return server.client.get("/openapi.json").json()


def test_each_documented_example_gets_its_documented_reply(client, spec):
    assert check_examples(client, spec) > 150


@pytest.mark.slow
def test_so_it_does_with_a_journal_and_documenting_records_nothing(iris_folder, tmp_path):
    with serve(iris_folder, "--journal", tmp_path / "journal.db") as live:
        spec = live.client.get("/openapi.json").json()
        assert live.traffic("iris")["requests"] == 0
        assert "/models/iris/outcomes" in spec["paths"]
        assert check_examples(live.client, spec) > 25


def test_each_get_answers_as_it_is_described(client, spec):
    check = checker(spec)
    gets = {path: item["get"] for path, item in spec["paths"].items() if "get" in item}
    assert len(gets) > 12
    for path, operation in gets.items():
        reply = client.get(path.format_map(example_query(operation)))
        kind = reply.headers["content-type"].partition(";")[0]
        described = operation["responses"][str(reply.status_code)]["content"][kind]
        check(reply.json() if kind == JSON else reply.text, described)


def test_a_model_is_described_with_its_labels_units_and_bounds(spec):
    schemas = spec["components"]["schemas"]
    field = schemas["iris.record"]["properties"]["petal_width"]
    assert (field["minimum"], field["maximum"]) == (0, 30)
    assert "Unit: cm." in field["description"]
    assert schemas["iris.label"]["enum"] == ["setosa", "versicolor", "virginica"]
    assert "probabilities" not in schemas["iris.prediction"]["properties"]
    assert "probabilities" in schemas["iris.proba"]["required"]
    assert "species" in schemas["iris.labelled"]["required"]
    titles = [schema.get("title", name) for name, schema in schemas.items()]
    assert len(set(titles)) == len(titles)


def test_the_example_to_evaluate_has_labels_that_the_model_gives(spec):
    replies = spec["paths"]["/models/tumor/evaluate"]["post"]["responses"]["200"]["content"]
    assert replies[JSON]["examples"]["A batch"]["value"]["accuracy"] == 1


@pytest.mark.slow
def test_any_stored_version_can_be_described(iris_folder):
    model_for(customers(), iris_folder, "iris", estimator="lda")
    store.set_current(iris_folder / "iris", "1")
    with in_process(iris_folder) as (client, _):
        current = client.get("/openapi.json").json()["tags"][1]["description"]
        assert current.startswith("**Version 1**, the current one, predicts species")
        assert "(docs?model=iris&version=2)" in current
        other = client.get("/openapi.json?model=iris&version=2").json()
        assert other["components"]["schemas"]["iris.label"]["enum"] == ["left", "stayed"]
        assert check_examples(client, other) > 25
        assert client.get("/openapi.json?version=2").status_code == 422
