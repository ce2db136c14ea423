"""BentoML, given bare arrays. BATCH=1 turns its adaptive batching on."""

import os

import bentoml
import joblib
import numpy as np


@bentoml.service(workers=1, logging={"access": {"enabled": False}})
class Service:
    def __init__(self):
        self.model = joblib.load(os.path.join(os.environ["SUBJECT"], "model.joblib"))

    if os.environ["BATCH"] == "1":

        @bentoml.api(batchable=True, max_batch_size=32, max_latency_ms=10_000)
        def predict(self, inputs: np.ndarray) -> list:
            return self.model.predict(inputs).tolist()

    else:

        @bentoml.api
        async def predict(self, inputs: np.ndarray) -> list:
            return self.model.predict(inputs).tolist()
