"""Requests a second, latency and memory of `charlm serve`, with 32 clients on loopback.

python -m benchmarks.serving DATA [--requests 3000]

Each answer is compared with what the command prints. The clients run in this process, on the same machine.
"""

import asyncio
import csv
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, cycle, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.harness import charlm, objects, parser_for, print_table

CLIENTS, TEXTS = 32, 200


class Case(NamedTuple):
    """A request, and the command's rows for it."""

    route: str
    body: dict[str, Any]
    rows: list[Any]


LONG = Case("/sample", {"length": 90_000, "max_length": 100_000, "n": 10}, [])


class Server(NamedTuple):
    port: int
    pid: int

    def mebibytes(self) -> int:
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(self.pid)])) // 1024


@contextmanager
def started(model: Path) -> Iterator[Server]:
    command = [sys.executable, "-m", "charlm", "serve", "-m", str(model), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as process:
        try:
            assert process.stdout
            yield Server(int(process.stdout.readline().rpartition(":")[2]), process.pid)
        finally:
            process.terminate()


async def client(server: Server, cases: Iterator[Case]) -> list[tuple[float, bool]]:
    """Each request's seconds, and whether its answer was the command's.

    It writes HTTP itself, because a library would take more CPU time than the server does.
    """
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    results = []
    with closing(writer):
        for route, body, rows in cases:
            data, began = json.dumps(body), time.perf_counter()
            writer.write(
                f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n{data}".encode()
            )
            (length,) = re.findall(rb"(?s)HTTP/1.1 200 .*content-length: (\d+)", await reader.readuntil(b"\r\n\r\n"))
            reply = await reader.readexactly(int(length))
            results.append((time.perf_counter() - began, json.loads(reply) == {"results": rows}))
    return results


async def load(server: Server, cases: Iterator[Case], clients: int, beside_long: bool) -> list[tuple[float, bool]]:
    long = asyncio.create_task(client(server, cycle([LONG] if beside_long else [])))
    results = await asyncio.gather(*(client(server, cases) for _ in range(clients)))
    long.cancel()
    return list(chain.from_iterable(results))


def row(
    name: str, server: Server, cases: Sequence[Case], requests: int, clients: int = CLIENTS, beside_long: bool = False
) -> list[object]:
    asyncio.run(load(server, islice(cycle(cases), requests // 10), clients, False))
    before, began = server.mebibytes(), time.perf_counter()
    seconds, same = np.array(asyncio.run(load(server, islice(cycle(cases), requests), clients, beside_long))).T
    rate, latencies = requests / (time.perf_counter() - began), 1000 * np.percentile(seconds, [50, 99])
    figures = f"{rate:,.0f}", *(f"{each:.1f}" for each in latencies), f"{same.sum():,.0f} of {requests:,}"
    return [name, clients, *figures, f"{before}, {server.mebibytes()}"]


def cases_for(route: str, texts: Sequence[str], model: Path) -> list[Case]:
    rows = objects(route, *texts, "-m", model)
    return [Case(f"/{route}", {"text": text}, [each]) for text, each in zip(texts, rows, strict=True)]


def name_rows(data: Path, folder: Path, requests: int) -> Iterator[list[object]]:
    model, names = folder / "names.safetensors", (data / "test.txt").read_text("utf-8").split()[:TEXTS]
    charlm("train", data / "train.txt", "--epochs", 1, "--seed", 1, "-o", model)
    model.with_name(f"{model.name}.corpus").unlink()  # so that the commands run the model alone too
    scores = cases_for("score", names, model)
    samples = [Case("/sample", {"seed": seed}, objects("sample", "--seed", seed, "-m", model)) for seed in range(3)]
    with started(model) as server:
        yield row("`/score`, a name", server, scores, requests)
        yield row("`/sample`, ten names", server, samples, requests)
        yield row("`/score`, a name", server, scores, requests // 3, 1)
        yield row("the same, beside a long `/sample`", server, scores, requests // 3, 1, beside_long=True)


def banking_rows(data: Path, folder: Path, requests: int) -> Iterator[list[object]]:
    model = folder / "banking.safetensors"
    columns = "--column", "text", "--label-column", "category"
    charlm("train", data / "train.csv", *columns, "--task", "classifier", "--steps", 50, "--seed", 1, "-o", model)
    with (data / "test.csv").open(encoding="utf-8", newline="") as file:
        texts = [record["text"] for record in islice(csv.DictReader(file), TEXTS)]
    with started(model) as server:
        yield row("`/classify`, a sentence, 77 labels", server, cases_for("classify", texts, model), requests)


def main() -> None:
    jobs = {"names": name_rows, "banking": banking_rows}
    parser = parser_for(__doc__, list(jobs))
    parser.add_argument("--requests", type=int, default=3000)
    given = parser.parse_args()
    header = ["Request", "Clients", "Requests a second", "Median ms", "99th percentile ms", "Equal to the command's"]
    with tempfile.TemporaryDirectory() as folder:
        rows = (each for name in given.only for each in jobs[name](given.data / name, Path(folder), given.requests))
        print_table([*header, "MiB before, after"], rows)


if __name__ == "__main__":
    main()
