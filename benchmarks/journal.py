"""What the journal costs a server, how it does at ten million rows, and a soak."""

import json
import shutil
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path
from statistics import median

import httpx
import numpy as np
import pandas as pd
import sqlalchemy as sa

from benchmarks import subjects
from benchmarks.harness import TABSERVE, WORK, megabytes, print_table, run
from benchmarks.servers import Request, Server, serving
from benchmarks.serving import named, onnx_service, race, tabserve
from benchmarks.subjects import Subject
from tabserve.journal import tables
from tabserve.journal.database import Journal, open_journal
from tabserve.journal.entries import entry_of, now
from tabserve.journal.outcomes import Outcome, store_outcomes
from tabserve.journal.recording import Recording
from tabserve.runtime.model import load_model
from tests.postgres import postgres

FOLDER = WORK / "journal"
BLOCK = 5000
FIRST_ID = 100_000_000
CLIENTS = 4
MAX_SECONDS = 200


def _fresh_file() -> str:
    shutil.rmtree(FOLDER, ignore_errors=True)
    FOLDER.mkdir()
    return str(FOLDER / "journal.db")


def _status(server: Server) -> dict[str, int]:
    """The journal's counts, once its queue is empty."""
    time.sleep(1)
    while (status := httpx.get(f"{server.url}/metrics").json()["journal"])["queued"]:
        time.sleep(0.2)
    return dict(status)


def _costs(subject: Subject, addresses: dict[str, str]) -> Iterator[list[object]]:
    with ExitStack() as stack:
        plain, peer = (stack.enter_context(start(subject)) for start in (tabserve, onnx_service))
        servers = {
            name: stack.enter_context(tabserve(subject, TABSERVE_JOURNAL=address))
            for name, address in addresses.items()
        }
        for load in "whole", "split":
            sides = [(each, named(subject, 1)) for each in (plain, peer, *servers.values())]
            without, theirs, *rates = race(sides, load, settle=0.3)
            for name, rate in zip(servers, rates, strict=True):
                yield [subject.name, load, name, rate, f"{rate / without:.0%}", rate / theirs]
        if any(_status(server)["lost"] for server in servers.values()):
            raise RuntimeError("Rows were lost.")


def main(_: Sequence[str]) -> None:
    """The writer's CPU counts, and SQLite's with it. PostgreSQL's own processes do not."""
    with postgres() as database:
        rows = (
            row
            for subject in (subjects.iris(), subjects.forest(), subjects.auto_origin())
            for row in _costs(
                subject, {"SQLite": _fresh_file(), "PostgreSQL": database.new_database()}
            )
        )
        header = ["Model", "Request", "Journal", "Rate", "Of no journal", "Times the ONNX service"]
        print_table("One-row requests for each second of CPU, with a journal", header, rows)


def _id(number: int) -> str:
    return str(FIRST_ID + number)


def _fill(journal: Journal, bundle: Path, subject: Subject, total: int, labelled: int) -> None:
    """A year of predictions, and outcomes for rows that are spread evenly over it.

    One block is recorded as a server would, and the database copies it under other ids and times.
    """
    model, table = load_model(bundle), tables.predictions
    rows = model.validator.records(subject.rows(BLOCK).to_dict("records"))
    step = 365 * 24 * tables.HOUR // total
    ids, times = list(map(_id, range(BLOCK))), [now() + (at - total) * step for at in range(BLOCK)]
    Recording(journal).write(entry_of(model, rows, model.score(rows), ids, times, lambda _: None))
    for start in range(BLOCK, total, BLOCK):
        copy = {column.name: column for column in table.c if column.name != "number"} | {
            "time": table.c.time + sa.literal(start * step, sa.BigInteger),
            "id": sa.cast(sa.cast(table.c.id, sa.Integer) + start, sa.Text),
        }
        block = sa.select(*copy.values()).where(table.c.number <= BLOCK)
        with journal.transaction() as connection:
            connection.execute(sa.insert(table).from_select(list(copy), block))
    labels = np.random.default_rng(0).choice(model.label_names, labelled).tolist()
    chosen = map(_id, range(0, total, total // labelled)[:labelled])
    store_outcomes(journal, model.name, list(map(Outcome, chosen, labels, strict=True)))


def _at_size(address: str, total: int) -> Iterator[list[object]]:
    subject, labelled, added = subjects.iris(), total // 20, min(100_000, total // 10)
    bundle = subject.folder / "models" / subject.name / "1"
    with open_journal(address, create=True) as journal:
        _fill(journal, bundle, subject, total, labelled)
    yield ["Rows", total]
    yield ["Of which have an outcome", labelled]
    chance, label = np.random.default_rng(1), load_model(bundle).label_names[0]

    def outcomes() -> str:
        ids = map(_id, chance.choice(total, added, replace=False).tolist())
        return pd.DataFrame({"id": list(ids), "label": label}).to_csv(index=False)

    (table := FOLDER / "outcomes.csv").write_text(outcomes())
    command = [*TABSERVE, "outcomes", subject.name, table, "--journal", address]
    yield [f"{added:,} outcomes at random, by the command, s", run(command).seconds]
    with tabserve(subject, TABSERVE_JOURNAL=address) as server, httpx.Client(timeout=60) as client:
        path, headers = f"{server.url}/models/{subject.name}/outcomes", {"content-type": "text/csv"}
        reply = client.post(path, content=outcomes(), headers=headers).raise_for_status()
        yield ["The same over HTTP, s", reply.elapsed.total_seconds()]

        def scrape(after_an_outcome: bool) -> float:
            if after_an_outcome:
                outcome = {"id": _id(int(chance.integers(total))), "label": label}
                client.post(path, json=outcome).raise_for_status()
            return (
                client.get(f"{server.url}/metrics?format=prometheus").elapsed.total_seconds() * 1e3
            )

        yield ["A scrape just after an outcome, ms", median(scrape(True) for _ in range(9))]
        yield ["Any other scrape, ms", median(scrape(False) for _ in range(9))]
    output = FOLDER / "export.csv"
    export = run([*TABSERVE, "export", subject.name, "--journal", address, "--output", output])
    yield [f"Exporting {output.read_bytes().count(10) - 1:,} rows, s", export.seconds]
    yield ["Its peak, MB", export.peak_megabytes]


def size(arguments: Sequence[str]) -> None:
    """Takes a number of rows, and then `postgres` to use that. It needs 3 GB of disk."""
    total, address = int(arguments[0]) if arguments else 10_000_000, _fresh_file()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, FOLDER)
        if "postgres" in arguments:
            address = stack.enter_context(postgres()).new_database()
        print_table("A large journal", ["What", "Figure"], _at_size(address, total))


def _send(address: str, client: int, count: int, record: dict[str, float]) -> Counter[object]:
    """Requests of one row and of 19 in turn, each row with an id of its own."""
    connection, statuses = HTTPConnection(address, timeout=30), Counter[object]()
    sent, deadline = 0, time.monotonic() + MAX_SECONDS
    while sent < count and time.monotonic() < deadline:
        ids = [f"{client}-{sent + at}" for at in range(19 if sent % 20 else 1)]
        body = {"model": "iris", "instances": [record] * len(ids), "ids": ids}
        connection.request("POST", "/predict", json.dumps(body).encode())
        reply = connection.getresponse()
        reply.read()
        statuses[f"rows answered with {reply.status}"] += len(ids)
        sent += len(ids)
    return statuses


def soak(arguments: Sequence[str]) -> None:
    """Two workers write to PostgreSQL, which is stopped as by a crash and started again."""
    total, subject = int(arguments[0]) if arguments else 1_000_000, subjects.iris()
    record = subject.rows(1).to_dict("records")[0]
    first = Request("/models/iris/predict?trial=true", record)
    with postgres() as database, ProcessPoolExecutor(CLIENTS) as pool:
        address, models = database.new_database(), subject.folder / "models"
        command = [*TABSERVE, "serve", "--models", models, "--workers", 2, "--journal", address]
        with serving(lambda port: [*command, "--port", port], first, pin=False) as server:
            time.sleep(3)
            host = server.url.removeprefix("http://")
            clients = [
                pool.submit(_send, host, at, total // CLIENTS, record) for at in range(CLIENTS)
            ]
            time.sleep(3)
            database.stop()
            time.sleep(5)
            down, peak = httpx.get(f"{server.url}/metrics").json()["journal"], megabytes(server.pid)
            database.start()
            answered = sum((client.result() for client in clients), Counter[object]())
            lost = httpx.get(f"{server.url}/metrics").json()["journal"]["lost"]
        ids = tables.predictions.c.id
        with open_journal(address) as journal, journal.transaction() as connection:
            counts = sa.select(sa.func.count(ids), sa.func.count(ids.distinct()))
            rows, different = connection.execute(counts).one()
    lines = [
        *answered.items(),
        ("rows queued after 5 s without the database", down["queued"]),
        ("the server's MB then", peak),
        ("rows counted as lost", lost),
        ("rows in the journal after SIGTERM", rows),
        ("different ids among them", different),
    ]
    print_table("Soak with a journal", ["Outcome", "Count"], lines)
