"""/v1/completions through OpenAI's own client, held to `sample`, `score` and `next`."""

import math
from contextlib import ExitStack
from itertools import accumulate
from pathlib import Path

import openai
import pytest
from serving import served

import charlm
from charlm.kinds.language.sampling import Sampler

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # OpenAI itself now prefers chat
FORMATS = Path(__file__).parent.parent / "formats"
FILES = {"char": "3/char", "word": "1/word", "sentencepiece": "3/sentencepiece", "labelled": "3/labelled"}


class Served:
    def __init__(self, stack, name):
        self.model = charlm.load(FORMATS / f"{FILES[name]}.safetensors")
        url = stack.enter_context(served(self.model, name)).url
        direct = openai.DefaultHttpxClient(trust_env=False)  # never through a proxy
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="unused", max_retries=0, http_client=direct)
        stack.callback(self.client.close)

    def create(self, prompt="anna saw", seed=1, **keywords):
        return self.client.completions.create(model="any", prompt=prompt, seed=seed, **keywords)


@pytest.fixture(scope="module")
def servers():
    with ExitStack() as stack:
        yield {name: Served(stack, name) for name in FILES}


@pytest.fixture(params=FILES)
def server(request, servers):
    return servers[request.param]


def test_choices_are_the_samples_of_each_prompt(server):
    prompts = ["anna s", "", "the hen\n"]
    reply = server.create(prompts, n=3, temperature=0.8, top_p=1, presence_penalty=0, extra_body={"top_k": 9})
    keywords = {"temperature": 0.8, "seed": 1, "top_k": 9}
    samples = [each for prompt in prompts for each in server.model.sample(3, prompt=prompt, **keywords)]
    assert [(each.index, each.text, each.finish_reason) for each in reply.choices] == [
        (index, each.continuation, {"eos": "stop"}.get(each.finish, "length")) for index, each in enumerate(samples)
    ]


def test_echo_scores_a_text(server):
    text = "anna saw 가 xylophone today"
    reply = server.create(text, echo=True, max_tokens=0, logprobs=3)
    (choice,), steps = reply.choices, server.model.score(text, tokens=True, eos=False).steps
    assert choice.text == "".join(choice.logprobs.tokens) == text
    assert choice.logprobs.text_offset == [0, *accumulate(map(len, choice.logprobs.tokens[:-1]))]
    assert choice.logprobs.token_logprobs == pytest.approx([step.log_prob for step in steps], abs=1e-3)
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens) == (len(steps), 0)


def test_top_logprobs_are_the_next_tokens(server):
    logprobs = server.create("", temperature=0, max_tokens=1, logprobs=3).choices[0].logprobs
    for each in server.model.next("", k=3):
        assert logprobs.top_logprobs[0][each.token] == pytest.approx(math.log(each.prob), abs=1e-4)


def test_a_long_stream_equals_the_whole_reply(server):
    keywords = {"n": 2, "logprobs": 1, "echo": True, "extra_body": {"length": 300}}
    whole = server.create(**keywords)
    *chunks, last = server.create(stream=True, stream_options={"include_usage": True}, **keywords)
    assert last.usage == whole.usage
    samples = server.model.sample(2, prompt="anna saw", seed=1, length=300)
    for choice, sample in zip(whole.choices, samples, strict=True):
        *parts, ending = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == choice.index]
        assert "".join(part.text for part in parts) == choice.text == sample.text
        assert [part.logprobs.token_logprobs[0] for part in parts] == choice.logprobs.token_logprobs
        assert (ending.finish_reason, {part.finish_reason for part in parts}) == (choice.finish_reason, {None})
        assert len(parts) == len(server.model.stored.tokenizer.encode(sample.text.split("\n")).ids) - 1


def test_max_tokens_counts_the_models_own_tokens(server):
    keywords = {"prompt": "anna", "logprobs": 0, "n": 2, "temperature": 0}
    whole, cut = server.create(**keywords), server.create(max_tokens=2, **keywords)
    assert [each.logprobs.tokens for each in cut.choices] == [each.logprobs.tokens[:2] for each in whole.choices]
    assert [each.finish_reason for each in cut.choices] == ["length"] * 2
    assert (cut.usage.completion_tokens, cut.usage.total_tokens) == (4, 4 + cut.usage.prompt_tokens)


def test_a_stop_string_is_never_sent_though_it_spans_two_fragments(servers):
    keywords = {"prompt": "", "temperature": 2, "extra_body": {"length": 400}}
    text = servers["char"].create(**keywords).choices[0].text
    chunks = list(servers["char"].create(stop=["never", text[170:300]], stream=True, **keywords))
    assert "".join(chunk.choices[0].text for chunk in chunks) == text[:170]
    assert chunks[-1].choices[0].finish_reason == "stop"
    assert servers["char"].create("anna saw", stop="anna", echo=True).choices[0].text.startswith("anna saw")


def test_a_stream_comes_as_it_is_drawn_and_a_late_refusal_ends_it(servers, monkeypatch):
    def refused_midway(_):
        yield "anna " * 20
        raise charlm.CharlmError("Too late.")

    monkeypatch.setattr(Sampler, "samples", refused_midway)
    stream = servers["char"].create("", stream=True)
    assert next(stream).choices[0].text == "a"
    with pytest.raises(openai.APIError, match="Too late"):
        list(stream)


def test_the_model_is_listed_and_what_it_lacks_is_refused(servers):
    server = servers["char"]
    assert [model.id for model in server.client.models.list()] == [server.client.models.retrieve("char").id] == ["char"]
    assert server.create(seed=-1).choices == server.create(seed=-1).choices
    for keyword, value in {"suffix": "a", "best_of": 2, "logprobs": 21, "prompt": [1, 2], "max_tokens": -1}.items():
        with pytest.raises(openai.BadRequestError, match=f"`{keyword}`"):
            server.create(**{keyword: value})
