"""Bulk scoring as a careful script would do it, on every core: MODEL.joblib IN.csv OUT.csv."""

import sys

import joblib
import numpy as np
import polars as pl

model, frame = joblib.load(sys.argv[1]), pl.read_csv(sys.argv[2])
features = frame.select(model.feature_names_in_).to_pandas()
size = -(-len(features) // joblib.cpu_count())
parts = joblib.Parallel(-1, prefer="threads")(
    joblib.delayed(model.predict_proba)(features[start : start + size])
    for start in range(0, len(features), size)
)
probabilities = np.concatenate(parts)
frame.with_columns(
    pl.Series("label", model.classes_.tolist()).gather(probabilities.argmax(axis=1)),
    *(
        pl.Series(f"probability_{label}", column)
        for label, column in zip(model.classes_, probabilities.T, strict=True)
    ),
).write_csv(sys.argv[3])
