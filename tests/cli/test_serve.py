"""`charlm serve`: its answers are the commands', and it refuses what it should."""

import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from dataclasses import fields, replace
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import pytest
from serving import Client, served

import charlm
from charlm import CharlmError, limits
from charlm.cli.server import workers as workers_module
from charlm.cli.server.app import Server
from charlm.cli.server.listener import Listener
from charlm.cli.server.routes import ROUTES, Call
from charlm.options import flag_of
from charlm.text.files import Reading

FORMATS = Path(__file__).parent.parent / "formats"
TEXTS = ["anna saw the hen today", "", "a cat 가 "]


def path_of(name):
    return FORMATS / "3" / f"{name}.safetensors"


@pytest.fixture(scope="module")
def server():
    """`server("tagger")` serves that sample of the file format, with its corpus."""
    with ExitStack() as stack:
        running = {}

        def client_of(name="char"):
            if name not in running:
                running[name] = stack.enter_context(served(charlm.load(path_of(name)), aliases=["names.test"]))
            return running[name]

        yield client_of


@pytest.fixture
def command(cli, monkeypatch):
    """Runs `charlm serve` until `visit`, which is given a client, has returned."""

    def run(visit, *arguments):
        seen, serve = [], Server.run

        def visited(server, sockets):
            thread = threading.Thread(target=serve, args=(server, sockets), daemon=True)
            thread.start()
            try:
                seen.append(visit(Client(sockets[0])))
            finally:
                server.should_exit = True
                thread.join()

        with monkeypatch.context() as patch:
            patch.setattr(Server, "run", visited)
            return cli("serve", "--port=0", *arguments), seen[0]

    return run


def printed(cli, route, model, texts, keywords):
    flags = [flag_of(name) if len(name) > 1 else f"-{name}" for name in keywords]
    flags = [[flag] if value is True else [flag, value] for flag, value in zip(flags, keywords.values(), strict=True)]
    done = cli(route, *texts, "-m", model, "--json", *[part for flag in flags for part in flag])
    return [json.loads(line) for line in done.stdout.splitlines()]


def workers():
    return [thread for thread in threading.enumerate() if thread.name == "charlm request"]


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.mark.parametrize(
    ("name", "route", "texts", "keywords"),
    [
        ("char", "score", TEXTS, {"tokens": True, "context": "anna "}),
        ("sentencepiece", "next", ["anna s"], {"k": 4}),
        ("char", "complete", ["anna s", "anna saw "], {"k": 2}),
        ("char", "correct", ["annasaw teh hen", ""], {"fix": "spelling,spaces"}),
        ("labelled", "classify", TEXTS, {}),
        ("classifier", "classify", TEXTS, {"min_prob": 0.9}),
        ("tagger", "tag", TEXTS[:2], {"pretokenized": True}),
        ("translator", "translate", TEXTS, {"n": 2, "beam": 3}),
    ],
)
def test_a_route_gives_its_commands_rows(server, cli, name, route, texts, keywords):
    rows = server(name).rows(f"/{route}", text=texts if len(texts) > 1 else texts[0], **keywords)
    assert rows == printed(cli, route, path_of(name), texts, keywords)


def test_a_list_of_texts_gives_each_its_samples_and_next_tokens(server):
    for route, keywords, named in (("/sample", {"n": 2, "seed": 1}, False), ("/next", {"k": 2}, True)):
        apart = [
            row | ({"text": text} if named else {})
            for text in ("anna", "the ")
            for row in server().rows(route, text=text, **keywords)
        ]
        assert len(apart) == 4
        assert server().rows(route, text=["anna", "the "], label=None, **keywords) == apart


def test_a_blocklist_is_a_list_of_texts_even_if_they_are_names_of_files(server):
    keywords = {"n": 5, "seed": 1, "exclude": ["anna"], "unlike": ["anna"], "distance": 3}
    texts = [row["text"] for row in server().rows("/sample", **keywords)]
    assert texts == [each.text for each in charlm.load(path_of("char")).sample(**keywords)]
    Path("anna").write_text("\n".join(texts), "utf-8")
    assert texts and texts == [row["text"] for row in server().rows("/sample", **keywords)]
    assert "anna" not in str(texts)


def test_the_command_serves_the_model_alone(command, cli):
    keywords = {"n": 20, "seed": 3, "temperature": 0.8, "prompt": "anna"}
    done, (rows, info) = command(lambda at: (at.rows("/sample", **keywords), at.get("/info")), "-m", path_of("char"))
    assert done.stdout.startswith("http://127.0.0.1:")
    alone = shutil.copy(path_of("char"), "alone.safetensors")
    assert rows == printed(cli, "sample", alone, [], keywords)
    assert {"model": alone, **info} == printed(cli, "info", alone, [], {})[0]


def test_no_reply_points_out_the_corpus_or_a_path_even_with_the_corpus(command, cli):
    def visit(client):
        return client.rows("/sample", n=20, seed=3), client.get("/info"), client.send("GET", "/")[1].decode()

    done, (rows, info, page) = command(visit, "-m", path_of("char"), "--with-corpus")
    assert "can quote it" in done.stderr
    own = printed(cli, "sample", path_of("char"), [], {"n": 20, "seed": 3})
    assert any(row["novel"] is False and row["longest_copy"] for row in own)
    assert rows == [row | {"novel": None, "longest_copy": None} for row in own]
    assert info["corpus_file"] == "embedded"
    assert not [text for text in (str(FORMATS), "anna saw") if text in json.dumps(info) + page]


def test_the_command_warns_of_a_model_that_learnt_its_corpus_by_heart(command):
    stored = charlm.load(path_of("char")).stored
    charlm.LanguageModel(replace(stored, training={"valid": None})).save("tiny.safetensors")
    assert "by heart" in command(lambda _: None, "-m", "tiny.safetensors")[0].stderr


def test_the_command_refuses_what_it_cannot_serve(cli, monkeypatch):
    def refusal(*arguments):
        return cli("serve", "--port=0", *arguments, status=1).stderr

    assert "--init" in refusal("-m", FORMATS / "2" / "char.safetensors")
    assert "corpus file is missing" in refusal("-m", shutil.copy(path_of("char"), "alone"), "--with-corpus")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "another --port" in refusal("-m", "alone", "--port", taken.getsockname()[1])
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    assert "pip install starlette uvicorn" in refusal("-m", "alone")


def test_the_page_of_each_kind_holds_no_model(server):
    for name in ("char", "classifier", "tagger", "translator"):
        status, page = server(name).send("GET", "/")
        assert (status, page[:15].lower()) == (200, b"<!doctype html>")
        assert b"WebAssembly" not in page


def test_a_wrong_route_names_the_right_ones(server):
    assert "/tag" in server("tagger").refusal("/sample", {})
    assert "/classify" in server("classifier").refusal("/v1/completions", {})
    assert "/score" in server().refusal("/classify", {"text": "a"})
    assert "/v1/completions" in server().refusal("/v1/chat/completions", {}, status=404)
    assert "POST" in server().refusal("/score", None, status=405, method="GET")


@pytest.mark.parametrize("name", ROUTES)
def test_a_route_takes_every_option_that_is_not_about_files_or_threads(name):
    page = (FORMATS.parent.parent / "docs" / "serve.md").read_text("utf-8")
    assert ", ".join(f"`{keyword}`" for keyword in ROUTES[name].keywords) + " |" in page
    declared = {each.name for each in fields(ROUTES[name].options)}
    withheld = {"threads", "prompt_file", *(each.name for each in fields(Reading))}
    withheld |= {keyword for keyword in declared if keyword.startswith("lexicon")}
    assert set(ROUTES[name].keywords) == declared - withheld
    for keyword in withheld:
        with pytest.raises(CharlmError, match=f"does not take '{keyword}'"):
            Call(None, name, {"text": "a", keyword: "own.txt"}, 1)


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("/score", b'{"text": ', "not valid JSON"),
        ("/score", b"[" * 100_000, "not valid JSON"),
        ("/score", {"text": [["a"]]}, "nested"),
        ("/score", b'["a"]', "JSON object"),
        ("/score", b'{"text": "\xff"}', "Unicode"),
        ("/score", b'{"text": "\\ud800"}', "surrogate"),
        ("/score", b"", "`text`"),
        ("/score", {"text": ["a", 1]}, "list of strings"),
        ("/score", {"text": "a", "label": "x"}, "Leave out `label`"),
        ("/sample", b'{"temperature": NaN}', "no NaN"),
        ("/sample", b'{"temperature": 1e999}', "`temperature` must be"),
        ("/sample", {"top_k": "5"}, "`top_k` takes"),
        ("/sample", {"n": -1}, "`n` must be"),
        ("/sample", {"text": "a", "prompt": "b"}, "only one"),
        ("/sample", {"exclude": "own.txt"}, "cannot name a file"),
        ("/v1/completions", {"unlike": "own.txt"}, "cannot name a file"),
        ("/sample", {"unlike": [1]}, "list of strings"),
        ("/v1/completions", {"prompt_file": "own.txt"}, "does not take 'prompt_file'"),
        ("/sample", {"regex": "("}, "`regex` is not a valid pattern"),
        ("/sample", {"regex": "a" * (limits.SERVED_PATTERN + 1)}, "limit"),
        ("/sample", {"n": limits.SERVED_SAMPLES + 1}, "limit"),
        ("/sample", {"length": limits.SERVED_CHARACTERS + 1}, "limit"),
        ("/sample", {"n": 1000, "max_length": 1001}, "limit"),
        ("/sample", {"text": [""] * 1000}, "limit"),
        ("/complete", {"text": "a", "k": limits.SERVED_BEAM + 1}, "limit"),
        ("/v1/completions", {"max_tokens": 100_000, "logprobs": 20, "stream": True}, "limit"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_request_is_refused(server, route, body, message):
    assert message in server().refusal(route, body)


def test_too_much_text_is_refused(server, monkeypatch):
    client = server()
    assert "texts" in client.refusal("/score", {"text": [""] * (limits.SERVED_TEXTS + 1)}, 413)
    assert "characters" in client.refusal("/score", {"text": "a", "context": "a" * limits.SERVED_CHARACTERS}, 413)
    assert "bytes" in client.refusal("/score", iter([b" " * 2**16] * 17), 413)
    # The stated length is enough: this body is never sent.
    assert "bytes" in client.refusal("/score", None, 413, {"Content-Length": str(2**40)})
    assert "limit" in server("translator").refusal("/translate", {"text": "a", "beam": limits.SERVED_BEAM + 1})
    monkeypatch.setattr(limits, "SERVED_PROBABILITIES", 30)
    assert "probabilities" in client.refusal("/next", {"text": ["a", "b"], "k": 0})
    assert "probabilities" in server("classifier").refusal("/classify", {"text": ["a"] * 16})


def test_a_reply_has_no_infinity_and_a_fault_shows_no_detail(server, monkeypatch):
    monkeypatch.setattr(charlm.Prediction, "as_json", lambda _: {"prob": -math.inf})
    assert server().rows("/next", k=1) == [{"prob": None}]
    monkeypatch.setattr(charlm.Prediction, "as_json", lambda _: {}["anna saw"])
    assert "anna" not in server().refusal("/next", {}, status=500)


def test_a_foreign_page_is_refused(server):
    client, body = server(), {"text": "a"}
    port = client.address[1]
    for host in ("other.test", f"localhost.other.test:{port}", "other.test@localhost", "192.0.2.1", ""):
        assert "--allow-host" in client.refusal("/info", None, headers={"Host": host}, method="GET")
    for origin in ("http://other.test", "null", f"http://127.0.0.1:{port + 1}"):
        assert "web page" in client.refusal("/score", body, headers={"Origin": origin})
    hosts = [{"Host": host} for host in (f"LocalHost:{port}", "[::1]:80", "names.test")]
    for headers in (*hosts, {"Origin": client.url}, {"Origin": "https://names.test"}):
        assert client.send("POST", "/score", body, headers)[0] == 200


def test_on_a_network_any_address_names_the_server_but_not_any_name():
    with Listener("127.0.0.1", 0) as listener:
        listener.is_loopback = False
        for host in ("192.0.2.1:8000", "[2001:db8::1]", socket.gethostname()):
            listener.check({"host": host})
        with pytest.raises(CharlmError, match="Host header"):
            listener.check({"host": "other.test"})


@pytest.mark.parametrize(
    ("route", "more"), [("/sample", {"length": 90_000}), ("/v1/completions", {"stream": True, "n": 100})]
)
def test_short_requests_pass_long_ones_which_end_with_their_clients(monkeypatch, route, more):
    def endless(*_):
        while True:
            yield from flag_of("a")[:0]  # work can be stopped only in charlm's own code

    monkeypatch.setattr("charlm.kinds.language.sampling.Sampler.samples", endless)
    monkeypatch.setattr(workers_module, "_THREADS", {"short": 1, "long": 1})
    with served(charlm.load(path_of("char"))) as client:
        expected = client.rows("/score", text="anna")
        wait_until(lambda: not workers())
        with client.connect() as running, client.connect() as waiting:
            for connection in (running, waiting):
                connection.request("POST", route, json.dumps(more))
            wait_until(workers)
            assert client.rows("/score", text="anna") == expected
            assert workers()
        monkeypatch.setattr(limits, "SERVED_SECONDS", 0)
        assert "seconds" in client.refusal(route, more)
        wait_until(lambda: not workers())


def test_work_is_not_stopped_inside_a_library():
    """A stop inside `threading` or `subprocess` could strand a lock or a child process."""
    release, released = threading.Event(), []
    (thread := threading.Thread(target=lambda: released.append(release.wait()))).start()
    workers_module._interrupt(thread)
    release.set()
    thread.join()
    assert released == [True]


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, -signal.SIGTERM)])
def test_a_signal_ends_the_server_and_its_streams(number, status):
    command = [sys.executable, "-m", "charlm", "serve", "-m", path_of("char"), "--port", "0"]
    # A shell's background job, as in CI, would pass on its own deafness to Ctrl-C.
    listen = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, preexec_fn=listen
    ) as process:
        try:
            connection = HTTPConnection(process.stdout.readline().strip().removeprefix("http://"))
            body = {"stream": True, "n": 10, "length": 90_000, "max_length": 100_000}
            connection.request("POST", "/v1/completions", json.dumps(body))
            reply = connection.getresponse()
            stalled = HTTPConnection(connection.host, connection.port)
            stalled.request("POST", "/score", None, {"Content-Length": "10"})
            process.send_signal(number)
            assert b"The server is stopping" in reply.read()[-100:]
            assert process.wait(60) == status
            assert process.stderr.read().endswith("Ctrl-C stops.\n")
        finally:
            process.kill()
