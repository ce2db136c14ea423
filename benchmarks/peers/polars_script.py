"""Bulk scoring as a careful script would do it, on every core: MODEL.joblib IN.csv OUT.csv."""

import sys

import joblib
import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

# Parts of this size stay in the processor's cache.
ROWS_AT_A_TIME = 50_000


def predict(start: int) -> np.ndarray:
    with threadpool_limits(1, "openmp"):
        return model.predict_proba(features[start : start + ROWS_AT_A_TIME])


model, frame = joblib.load(sys.argv[1]), pl.read_csv(sys.argv[2])
features = frame.select(model.feature_names_in_).cast({pl.String: pl.Categorical}).to_pandas()
parts = joblib.Parallel(-1, prefer="threads")(
    map(joblib.delayed(predict), range(0, len(features), ROWS_AT_A_TIME))
)
probabilities = np.concatenate(parts)
frame.with_columns(
    pl.Series("label", model.classes_.tolist()).gather(probabilities.argmax(axis=1)),
    *(
        pl.Series(f"probability_{label}", column)
        for label, column in zip(model.classes_, probabilities.T, strict=True)
    ),
).write_csv(sys.argv[3])
