"""The ONNX service: async FastAPI, pydantic, ONNX Runtime and orjson, with tabserve's bodies."""

import os
from operator import attrgetter
from pathlib import Path

import numpy as np
import onnxruntime
import orjson
from fastapi import FastAPI, Response
from pydantic import BaseModel, Field, create_model

folder = Path(os.environ["SUBJECT"])
names = orjson.loads((folder / "names.json").read_bytes())
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = options.inter_op_num_threads = 1
session = onnxruntime.InferenceSession(folder / "model.onnx", options)
fields = {f"f{at}": (float, Field(alias=name)) for at, name in enumerate(names)}
Record = create_model("Record", **fields)
values = attrgetter(*fields)
app = FastAPI()


class Body(BaseModel):
    model: str
    features: Record | None = None
    instances: list[Record] | None = None


@app.post("/predict")
async def predict(body: Body):
    rows = np.array(list(map(values, body.instances or [body.features])), np.float32)
    labels, probabilities = session.run(None, {"X": rows})
    predictions = [
        {"label": label, "probability": probability, "warnings": []}
        for label, probability in zip(labels.tolist(), probabilities.max(1).tolist(), strict=True)
    ]
    answer = {"predictions": predictions} if body.instances else predictions[0]
    content = orjson.dumps({"model": body.model, "version": "1", **answer})
    return Response(content, media_type="application/json")
