"""FLAML's search on one table: TRAIN.csv TEST.csv TARGET OUT.csv SECONDS."""

import sys

import pandas as pd
from flaml import AutoML

train_path, test_path, target, out, seconds = sys.argv[1:]
train, test = pd.read_csv(train_path), pd.read_csv(test_path)
for name, column in train.items():
    # FLAML uses dates only if they come parsed, and without a zone.
    if column.astype(str).str.match(r"\d{4}-\d\d-\d\d").all():
        for frame in train, test:
            frame[name] = pd.to_datetime(frame[name]).dt.tz_localize(None).dt.as_unit("ns")
search = AutoML()
search.fit(
    train.drop(columns=target),
    train[target],
    task="classification",
    metric="log_loss",
    time_budget=float(seconds),
    n_jobs=2,
    seed=0,
    verbose=0,
)
probabilities = search.predict_proba(test.drop(columns=target))
pd.DataFrame(probabilities, columns=search.classes_).to_csv(out, index=False)
