"""Notebooks, editors and mocks read the signatures of the public calls."""

import inspect

import pytest

import tabserve
from tabserve.python.classifier import Classifier
from tabserve.python.making import Unpublished

METHODS = [
    method
    for kind in (Classifier, Unpublished)
    for name, method in vars(kind).items()
    if inspect.isfunction(method) and not name.startswith("_")
]


@pytest.mark.parametrize("call", [tabserve.load, tabserve.train, tabserve.import_model, *METHODS])
def test_a_public_calls_signature_can_be_read(call):
    assert inspect.signature(call).return_annotation is not inspect.Signature.empty
