"""Generates a client and calls each route with its examples: generated_client.py URL FOLDER."""

import importlib
import inspect
import json
import re
import subprocess
import sys
import typing
from contextlib import suppress
from pathlib import Path

import httpx


def generate(url, folder):
    program = Path(sys.executable).with_name("openapi-python-client")
    source, output = f"{url}/openapi.json", folder / "generated"
    line = [program, "generate", "--url", source, "--meta", "none", "--output-path", output]
    subprocess.run(line, check=True, stdout=sys.stderr)
    sys.path.insert(0, str(folder))


def built(kind, value):
    """A JSON value as the first of the generated types that holds it unchanged."""
    if typing.get_origin(kind) is list:
        if not isinstance(value, list):
            raise TypeError("It is not a list.")
        return [built(typing.get_args(kind)[0], each) for each in value]
    for member in typing.get_args(kind):
        with suppress(AttributeError, KeyError, TypeError, ValueError):
            return built(member, value)
    found = kind.from_dict(value)
    if found.to_dict() != value:
        raise ValueError(f"{kind} does not hold {value}")
    return found


def call(client, module, operation):
    parameters = inspect.signature(module.sync_detailed).parameters
    arguments = {
        each["name"]: each["example"]
        for each in operation.get("parameters", ())
        if "example" in each
    }
    for name, value in arguments.items():
        # A choice of names is generated as an enum.
        kind = (typing.get_args(parameters[name].annotation) or [parameters[name].annotation])[0]
        arguments[name] = kind(value)
    calls = [arguments]
    if "requestBody" in operation:
        examples = operation["requestBody"]["content"]["application/json"]["examples"]
        bodies = [built(parameters["body"].annotation, each["value"]) for each in examples.values()]
        # With a model in the query, only the first example is that model's.
        calls = [arguments | {"body": body} for body in bodies[: 1 if arguments else None]]
    for each in calls:
        reply = module.sync_detailed(client=client, **each)
        assert reply.status_code == 200, (module, reply.content)
        if reply.headers["content-type"] == "application/json":
            assert reply.parsed.to_dict() == json.loads(reply.content), module
        else:
            assert reply.parsed == reply.content.decode(), module


def main(url, folder):
    generate(url, folder)
    client = importlib.import_module("generated").Client(url, raise_on_unexpected_status=True)
    paths, called = httpx.get(f"{url}/openapi.json").json()["paths"], []
    for file in sorted(folder.glob("generated/api/*/[!_]*.py")):
        path = re.search(r'"url": "(.*?)"', file.read_text())[1]
        [operation] = paths[path].values()
        module = importlib.import_module(f"generated.api.{file.parent.name}.{file.stem}")
        call(client, module, operation)
        called.append(path)
    print(json.dumps(called))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
