"""The OpenAPI document's example replies. Each is what its route answers to an example body."""

from collections.abc import Callable, Collection, Mapping

import orjson

from tabserve.api.protocols.exchange import Call, Json, Query, Reply, Scoring
from tabserve.api.service import Service
from tabserve.api.settings import Settings
from tabserve.bundles import store
from tabserve.runtime.model import Model

JSON = "application/json"

Answerer = Callable[[Service, Call], Reply]
"""Answers a call without counting or recording it."""


class _DescribedModels:
    """The versions that the document describes, which no version on trial stands in for."""

    def __init__(self, models: Mapping[str, Model]) -> None:
        self._models = models
        self.trials: dict[str, store.Trial] = {}

    def names(self) -> Collection[str]:
        return self._models.keys()

    def loaded(self, name: str, version: str | None) -> Model | None:
        return self._models.get(name)

    def get(self, name: str, version: str | None = None) -> Model:
        return self._models[name]


class Examples:
    def __init__(self, settings: Settings, models: Mapping[str, Model], answer: Answerer) -> None:
        self._service, self._answer = Service(settings, _DescribedModels(models)), answer
        self._models = models

    def add_replies(self, route: Scoring, path: str, operation: Json) -> None:
        """A reply has the name of the body that it answers."""
        responses = operation["responses"]
        before, _, after = route.path.partition("{name}")
        name = path.removeprefix(before).removesuffix(after) or None

        def add(title: str, body_type: str, body: bytes, reply_type: str, model: str) -> None:
            headers = {b"content-type": body_type.encode(), b"accept": reply_type.encode()}
            call = Call(route, name, None, Query(model=model), headers, body)
            status, _, content = self._answer(self._service, call)
            if described := responses.get(str(status), {}).get("content", {}).get(reply_type):
                value = orjson.loads(content) if reply_type == JSON else content.decode()
                described.setdefault("examples", {})[title] = {"value": value}

        first = next(iter(self._models))
        for body_type, bodies in operation["requestBody"]["content"].items():
            for title, example in bodies.get("examples", {}).items():
                # Where a query picks the model, the bodies are named after the models.
                model = title if title in self._models else first
                if body_type == JSON:
                    add(title, JSON, orjson.dumps(example["value"]), JSON, model)
                else:
                    for reply_type in responses["200"]["content"]:
                        add(title, body_type, example["value"].encode(), reply_type, model)
        add("The body {}", JSON, b"{}", JSON, first)
