"""The short way from a fitted pipeline to its import, and its owner's view of both."""

import joblib
import numpy as np
import pandas as pd
import pytest

from tabserve.errors import InvalidInputError
from tabserve.inputs.validation import Validator
from tabserve.table.options import ReadOptions
from tabserve_training.importing.importer import import_model


def mostly_slow(names, *quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


def draft_of(folder, model, sample, suffix="csv", target=None, pickle=False, **options):
    """`model` is fitted, or is a path."""
    if hasattr(model, "classes_"):
        joblib.dump(model, folder / "model.joblib")
        model = folder / "model.joblib"
    path = folder / f"sample.{suffix}"
    if suffix == "parquet":
        sample.to_parquet(path, index=False)
    elif suffix == "xlsx":
        sample.to_excel(path, index=False)
    else:
        sample.to_csv(path, index=False)
    notify = options.pop("notify", print)
    return import_model(model, path, ReadOptions(), target, pickle, notify, **options)


def as_records(frame):
    """As a client would send them. A float32 is written as it is printed."""
    singles = [name for name in frame if frame[name].dtype == np.float32]
    frame = frame.astype(dict.fromkeys(singles, str)).astype(dict.fromkeys(singles, float))
    return frame.astype(object).where(frame.notna(), None).to_dict("records")


def owners_answers(model, frame):
    """Probabilities and labels. A row on which the model raises has NaN and None."""
    try:
        return model.predict_proba(frame.copy()), model.predict(frame.copy()).tolist()
    except ValueError, TypeError, KeyError:
        if len(frame) == 1:
            return np.full((1, len(model.classes_)), np.nan), [None]
    middle = len(frame) // 2
    first, second = owners_answers(model, frame[:middle]), owners_answers(model, frame[middle:])
    return np.vstack([first[0], second[0]]), first[1] + second[1]


def our_answers(draft, engine, frame):
    validator, classes = Validator(draft.original.schema), draft.original.pipeline.classes_
    records, valid = as_records(pd.DataFrame(frame)), []
    for at, record in enumerate(records):
        try:
            validator.records([record])
        except InvalidInputError:
            continue
        valid.append(at)
    probabilities = np.full((len(records), len(classes)), np.nan)
    labels = np.full(len(records), None)
    probabilities[valid], scores = engine.run(validator.records([records[at] for at in valid]))
    labels[valid] = classes[scores.argmax(axis=1)]
    labels[np.isnan(probabilities[:, 0])] = None
    return probabilities, labels.tolist()


def assert_alike(draft, model, frame):
    """The compiled model and the pickled one answer, and refuse, as the original does."""
    expected, labels = owners_answers(model, frame)
    assert not np.isnan(expected).all()
    for engine in filter(None, [draft.program, draft.original]):
        found, chosen = our_answers(draft, engine, frame)
        np.testing.assert_allclose(found, expected, rtol=0, atol=draft.tolerance)
        assert chosen == labels
