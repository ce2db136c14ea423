"""Other servers' own clients, run in their own environment: clients.py NAME ARGUMENT."""

import asyncio
import json
import sys

import numpy as np

FLOWERS = np.array([[5.1, 3.5, 1.4, 0.2], [6.7, 3.0, 5.2, 2.3]])
NAMES = ["sepal_length", "sepal_width", "petal_length", "petal_width"]


def triton(url):
    import tritonclient.http as http

    client, found = http.InferenceServerClient(url.removeprefix("http://")), []
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.is_model_ready("iris", "1")
    assert client.get_model_metadata("iris")["name"] == "iris"
    for binary in True, False:
        matrix = http.InferInput("x", [2, 4], "FP32").set_data_from_numpy(
            FLOWERS.astype("f4"), binary
        )
        result = client.infer(
            "iris", [matrix], request_compression_algorithm="gzip" if binary else None
        )
        assert result.as_numpy("predict_proba").shape == (2, 3)
        found.append(result.as_numpy("predict").astype(str).tolist())
    assert client.get_server_metadata()["name"] == "tabserve"
    later = client.async_infer("iris", [matrix], model_version="1", request_id="r-1").get_result()
    assert later.get_response()["id"] == "r-1"
    assert result.as_numpy("predict")[0].decode() == "setosa"
    top = client.infer(
        "iris", [matrix], outputs=[http.InferRequestedOutput("predict_proba", class_count=2)]
    )
    assert top.as_numpy("predict_proba")[1, 0].decode().endswith(":2:virginica")
    assert [each["name"] for each in client.get_model_config("iris")["input"]] == NAMES
    assert {"name": "iris", "version": "1", "state": "READY"} in client.get_model_repository_index()
    assert client.get_inference_statistics("iris")["model_stats"][0]["inference_count"] >= 6
    assert len(client.get_inference_statistics()["model_stats"]) > 1
    columns = {
        "age": [75],
        "spend": [3.5],
        "visits": [1],
        "plan": ["Plus"],
        "region": ["north"],
        "member": [True],
    }
    inputs = []
    for name, values in columns.items():
        array = np.array(values, object if isinstance(values[0], str) else None)
        inputs.append(
            http.InferInput(name, [1], http.np_to_triton_dtype(array.dtype)).set_data_from_numpy(
                array
            )
        )
    result = client.infer("customers", inputs, outputs=[http.InferRequestedOutput("predict")])
    return [*found, result.as_numpy("predict").astype(str).tolist()]


def kserve(url):
    from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig

    async def ask():
        client, found = InferenceRESTClient(RESTConfig(protocol="v2")), []
        assert await client.is_server_live(url)
        assert await client.is_server_ready(url)
        assert await client.is_model_ready(url, "iris")
        for binary in True, False:
            matrix = InferInput("x", [2, 4], "FP64")
            matrix.set_data_from_numpy(FLOWERS, binary_data=binary)
            response = await client.infer(url, InferRequest("iris", [matrix]), model_name="iris")
            found.append(response.outputs[0].as_numpy().astype(str).tolist())
        return found

    return asyncio.run(ask())


def kserve_default(url):
    from kserve import InferenceRESTClient

    async def ask():
        client = InferenceRESTClient()
        assert await client.is_server_live(url)
        assert await client.is_model_ready(url, "iris")
        body = {"instances": FLOWERS.tolist()}
        labels = (await client.infer(url, body, model_name="iris"))["predictions"]
        explained = await client.explain(url, "iris", body)
        assert [each["explained"] for each in explained["explanations"]] == labels
        return labels

    return asyncio.run(ask())


def mlflow_client(url):
    import pandas as pd
    from mlflow.pyfunc.scoring_server.client import ScoringServerClient

    client = ScoringServerClient(*url.removeprefix("http://").split(":"))
    client.ping()
    assert client.get_version().count(".") == 2
    frame = pd.DataFrame(FLOWERS, columns=NAMES)
    frame.loc[0, "sepal_width"] = np.nan
    return client.invoke(frame).get_predictions()[0].tolist()


def mlserver_codecs(url):
    """As MLServer's guides call a server: its codecs around a plain POST."""
    from urllib.request import Request, urlopen

    import pandas as pd
    from mlserver.codecs import NumpyRequestCodec, PandasCodec
    from mlserver.types import InferenceResponse

    def infer(model, codec, rows):
        body = codec.encode_request(rows).model_dump_json().encode()
        with urlopen(Request(f"{url}/v2/models/{model}/infer", body)) as reply:
            answer = codec.decode_response(InferenceResponse.model_validate_json(reply.read()))
        return np.asarray(answer).astype(str).ravel().tolist()

    customers = pd.DataFrame(
        {
            "age": [75, 19],
            "spend": [np.nan, 400.0],
            "visits": [1, 2],
            "plan": ["Plus", "Basic"],
            "region": ["north", "south"],
            "member": [True, False],
        }
    )
    return [
        infer("iris", NumpyRequestCodec, FLOWERS),
        infer("iris", PandasCodec, pd.DataFrame(FLOWERS, columns=NAMES)),
        # The codec is older than pandas' own type for text.
        infer("customers", PandasCodec, customers.astype({"plan": object, "region": object})),
    ]


def save_for_mlflow(folder):
    import joblib
    import mlflow.sklearn
    import pandas as pd
    from sklearn.datasets import load_iris
    from sklearn.linear_model import LogisticRegression

    iris = load_iris()
    frame = pd.DataFrame(iris.data, columns=NAMES)
    model = LogisticRegression(max_iter=500).fit(frame, iris.target_names[iris.target])
    mlflow.sklearn.save_model(
        model, f"{folder}/mlflow", pip_requirements=[], serialization_format="cloudpickle"
    )
    joblib.dump(model, f"{folder}/model.joblib")


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](sys.argv[2])))
