"""mosec with batches of 32 and no validation, given bare arrays."""

import os

import joblib
import numpy as np
import orjson
from mosec import Server, Worker


class Classify(Worker):
    def __init__(self):
        super().__init__()
        self.model = joblib.load(os.path.join(os.environ["SUBJECT"], "model.joblib"))

    def deserialize(self, data):
        return orjson.loads(data)["inputs"]

    def serialize(self, data):
        return orjson.dumps({"predictions": data})

    def forward(self, data):
        labels = iter(self.model.predict(np.array([row for rows in data for row in rows])).tolist())
        return [[next(labels) for _ in rows] for rows in data]


if __name__ == "__main__":
    server = Server()
    server.append_worker(Classify, max_batch_size=32, max_wait_time=1, timeout=30)
    server.run()
