"""DataFrames in and out of one model. What is the same for each call is made once."""

from typing import Any

import numpy as np
import pandas as pd

from tabserve.inputs.frames import FrameReader, as_pandas, is_polars
from tabserve.inputs.rows import Indices, Matrix, Rows
from tabserve.inputs.spellings import as_text
from tabserve.runtime.model import Model


class Frames:
    """Each result is in the library that `data` came in, and has its index."""

    def __init__(self, model: Model) -> None:
        self._reader = FrameReader(model.schema, model.validator_for)
        self._labels = pd.Series(np.array(model.labels), name="label")
        self._each_label = [self._labels[at : at + 1] for at in range(len(model.labels))]
        self._label_names = pd.Index(list(model.labels))
        self._feature_names = pd.Index(list(model.schema.names))

    def rows(self, data: Any, strict: bool) -> Rows:
        return self._reader.read(data if isinstance(data, pd.Series) else as_pandas(data), strict)

    def labels(self, data: Any, choices: Indices) -> Any:
        if is_polars(data):
            import polars

            return polars.Series("label", self._labels.tolist()).gather(choices)
        if len(choices) == 1:  # pandas copies a Series in half the time that it takes to make one.
            labels = self._each_label[choices[0]].copy()
        else:
            labels = self._labels.take(choices)
        labels.index = data.index
        return labels

    def by_label(self, data: Any, values: Matrix) -> Any:
        return _frame(data, values, self._label_names)

    def by_feature(self, data: Any, values: Matrix) -> Any:
        return _frame(data, values, self._feature_names)


def _frame(data: Any, values: Matrix, names: pd.Index[Any]) -> Any:
    if is_polars(data):
        import polars

        return polars.DataFrame(dict(zip(map(as_text, names.tolist()), values.T, strict=True)))
    index = data.index if isinstance(data, pd.DataFrame) else None
    return pd.DataFrame(values, index, names.view(), copy=False)
