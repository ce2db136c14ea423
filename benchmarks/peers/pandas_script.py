"""Bulk scoring as a script would do it: MODEL.joblib IN.csv OUT.csv."""

import sys

import joblib
import pandas as pd

model, frame = joblib.load(sys.argv[1]), pd.read_csv(sys.argv[2])
probabilities = model.predict_proba(frame[model.feature_names_in_])
frame["label"] = model.classes_[probabilities.argmax(axis=1)]
frame[[f"probability_{label}" for label in model.classes_]] = probabilities
frame.to_csv(sys.argv[3], index=False)
