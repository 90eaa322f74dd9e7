"""Whatever one client sends, or fails to read, is bounded, and holds up nobody else."""

import json
import statistics
import time

import grpc
import pytest
from grpc import Compression, StatusCode
from tokenizers import decoders

from tests.support.checkpoint import make_tokenizer, write_checkpoint
from tests.support.client import (
    CALL_TIMEOUT_S,
    SERVICE,
    Client,
    endless,
    failure,
    finish,
    message_class,
    wait_until,
)
from tests.support.monitor import scrape
from tests.support.program import LEAN_SANITIZER, Group, cpu_time_s, peak_mib

FOUR_MEGABYTES = "the thing " * 400_000
SMALL_WINDOW = [("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)]
LONG_TOKEN, LONG_TOKEN_ID = "<" + "x" * 998 + ">", 264
LONG_STOPS = [f"{i:04}".ljust(64, "x") for i in range(1024)]


def start_call(client, name, message):
    """Like a stream, it is read only when it is iterated."""
    send = client.channel.unary_stream(SERVICE + name)
    return send(message.SerializeToString(), timeout=CALL_TIMEOUT_S)


def tokenize_later(client, text):
    message = message_class("TokenizeRequest")(text=text).SerializeToString()
    return client.channel.unary_unary(SERVICE + "Tokenize").future(message, CALL_TIMEOUT_S)


@pytest.fixture(scope="module")
def verbose_model(tmp_path_factory):
    """One of its tokens has 1,000 bytes, so a text's size alone does not say whether it fits."""
    folder = write_checkpoint(
        tmp_path_factory.mktemp("verbose"),
        architectures=["MistralForCausalLM"],
        model_type="mistral",
        sliding_window=8,
        max_position_embeddings=8192,
        num_hidden_layers=1,
    )
    tokenizer = make_tokenizer()
    tokenizer.decoder = decoders.Fuse()  # The quickest.
    tokenizer.save(str(folder / "tokenizer.json"))
    added = {"added_tokens_decoder": {LONG_TOKEN_ID: {"content": LONG_TOKEN, "special": True}}}
    (folder / "tokenizer_config.json").write_text(json.dumps(added))
    return folder


@pytest.mark.parametrize("folder", ["model", "verbose_model"])
def test_four_prompts_of_4_mb_are_refused_without_being_tokenized_whole(folder, request):
    with Group(request.getfixturevalue(folder)) as group:
        before_s = cpu_time_s(group.process.pid)
        tokenize_later(group.client, FOUR_MEGABYTES).result()
        one_whole_s = cpu_time_s(group.process.pid) - before_s
        for stream in [group.client.start(endless(FOUR_MEGABYTES)) for _ in range(4)]:
            code, details = failure(finish, stream)
            assert code == StatusCode.INVALID_ARGUMENT and "exceed the context" in details
        four_refusals_s = cpu_time_s(group.process.pid) - before_s - one_whole_s
        assert four_refusals_s < 3 * one_whole_s


def test_nobody_waits_while_megabytes_are_tokenized(model):
    """The longest wait is held against the time of one text, which a busy machine stretches too."""
    with Group(model) as group, Client(group.address) as sender:
        check = group.client.method("grpc.health.v1.Health.Check")
        started_s = time.monotonic()
        calls = [tokenize_later(sender, "thing" * 400_000) for _ in range(8)]
        checks_s, rounds_s = [], []
        while not all(call.done() for call in calls):
            before_s = time.monotonic()
            check()
            checks_s.append(time.monotonic() - before_s)
            assert len(group.client.run(endless("the", max_tokens=2)).ids) == 2
            rounds_s.append(time.monotonic() - before_s)
        assert [call.code() for call in calls] == [StatusCode.OK] * len(calls)
        assert max(rounds_s) < 2 * (time.monotonic() - started_s) / len(calls)
        assert statistics.quantiles(checks_s, n=10)[-1] < 0.1


def test_large_messages_hold_up_no_health_check(model):
    """A wait is counted in the messages that end meanwhile, which a busy machine slows too."""
    data = endless(stop=["x"] * 400_000).SerializeToString()
    with Group(model) as group, Client(group.address) as sender:
        check = group.client.method("grpc.health.v1.Health.Check")
        send = sender.channel.unary_unary(SERVICE + "Generate")
        check()
        calls = [send.future(data, CALL_TIMEOUT_S, compression=Compression.Gzip) for _ in range(24)]
        most_during_a_check = 0
        while (before := sum(call.done() for call in calls)) < len(calls):
            check()
            during = sum(call.done() for call in calls) - before
            most_during_a_check = max(most_during_a_check, during)
        assert {call.details() for call in calls} == {"stop: 400000 is over the limit of 1024"}
        assert most_during_a_check < len(calls) / 3


def test_a_text_of_4_mb_that_fits_is_served(verbose_model):
    with Group(verbose_model) as group:
        completion = group.client.generate(LONG_TOKEN * 4000, max_tokens=1)
        assert completion.usage.prompt_tokens == 1 + 4000


def test_a_long_text_is_served_where_only_its_end_is_kept(model):
    with Group(model) as group:
        generate = group.client.method("vllm.grpc.engine.VllmEngine.Generate")
        parameters = {"max_tokens": 1, "truncate_prompt_tokens": 10}
        [reply] = generate(text=FOUR_MEGABYTES[:500_000], sampling_params=parameters)
        assert reply.complete.prompt_tokens == 10


def test_128_choices_share_the_automaton_of_1024_stop_strings(model):
    with Group(model, LEAN_SANITIZER) as group:
        generate = group.client.method("vllm.grpc.engine.VllmEngine.Generate")
        parameters = {"n": 128, "max_tokens": 4, "ignore_eos": True}
        list(generate(text="the", sampling_params=parameters))
        before_mib = peak_mib(group)
        replies = generate(text="the", sampling_params={**parameters, "stop": LONG_STOPS})
        assert sorted(each.complete.index for each in replies) == list(range(128))
        assert peak_mib(group) - before_mib < 32


def test_800_clients_that_stop_reading_hold_only_the_batch_and_the_queue(model):
    message = endless(max_tokens=100, top_logprobs=20)
    options = {"max_batch": 8, "max_queue": 8, "metrics_listen": "127.0.0.1:0"}
    with Group(model, **options) as group, Client(group.address, options=SMALL_WINDOW) as stalled:
        held = []
        while len(held) < 16:
            held.append(stalled.start(message))
            wait_until(lambda: scrape(group)["lockstep_generated_tokens_total"] == 100 * len(held))
        group.client.assert_all_pages_return()
        for _ in range(800 - len(held)):
            code, details = failure(next, stalled.start(message))
            assert code == StatusCode.RESOURCE_EXHAUSTED and "have not read" in details
        status = group.client.status()
        assert (status.running_requests, status.waiting_requests, status.open_calls) == (0, 0, 16)
        assert scrape(group)["lockstep_open_calls"] == 16

        assert len(finish(held.pop()).ids) == 100
        assert len(group.client.run(message).ids) == 100
        for stream in held:
            stream.cancel()
        wait_until(lambda: group.client.status().open_calls == 0)


def test_unread_replies_of_detokenize_are_bounded(verbose_model):
    ids = [LONG_TOKEN_ID] * 16_000
    message = message_class("TokenIds")(ids=ids)
    with (
        Group(verbose_model, metrics_listen="127.0.0.1:0") as group,
        Client(group.address, options=SMALL_WINDOW) as stalled,
    ):
        code, details = failure(group.client.detokenize, ids * 5)
        assert code == StatusCode.INVALID_ARGUMENT and "67108864 bytes" in details
        # Eight replies of 16 MB fit in 128 MiB. Two are made at a time, and so may overshoot.
        calls = [start_call(stalled, "Detokenize", message) for _ in range(12)]
        wait_until(lambda: scrape(group)["lockstep_refusals_total", "intake_full"] >= 3)
        for call in calls:
            call.cancel()
        with Client(group.address, options=[("grpc.max_receive_message_length", -1)]) as reader:
            assert wait_until(lambda: unless_full(reader.detokenize, ids)) == LONG_TOKEN * len(ids)


def unless_full(call, *arguments):
    try:
        return call(*arguments)
    except grpc.RpcError as error:
        assert error.code() == StatusCode.RESOURCE_EXHAUSTED


def with_most_biases(message):
    """The vocabulary is small, so it repeats one entry, which only the encoding of a map can."""
    one = message_class("GenerateRequest")(sampling={"logit_bias": {5: 1}})
    entries = one.sampling.SerializeToString() * 2**18
    length = bytes(len(entries) >> shift & 0x7F | 0x80 * (shift < 21) for shift in (0, 7, 14, 21))
    message.ClearField("sampling")
    return message.SerializeToString() + one.SerializeToString()[:1] + length + entries


@pytest.mark.parametrize(("field", "fitting"), [("stop", 71), ("logit_bias", 4)])
def test_large_stop_strings_and_biases_share_one_budget(field, fitting, long_model):
    if field == "stop":
        data = endless(stop=LONG_STOPS).SerializeToString()
    else:
        data = with_most_biases(endless(n=16))
    with Group(long_model, max_batch=1) as group:
        send = group.client.channel.unary_stream(SERVICE + "Generate")

        def hold(count):
            held = []
            while len(held) < count:
                held.append(send(data, timeout=CALL_TIMEOUT_S))
                wait_until(lambda: group.client.status().open_calls == 1 + len(held))
            return held

        running = group.client.start_streaming(endless())
        held = hold(fitting)
        refused = send(data, timeout=CALL_TIMEOUT_S)
        wait_until(lambda: refused.done() or group.client.status().open_calls > 1 + fitting)
        assert refused.done() and refused.code() == StatusCode.RESOURCE_EXHAUSTED
        assert "128 MiB" in refused.details()
        ordinary = [group.client.start(endless(stop=LONG_STOPS[:16])) for _ in range(100)]
        wait_until(lambda: group.client.status().open_calls == 1 + fitting + len(ordinary))
        assert all(call.cancel() for call in held + ordinary)
        wait_until(lambda: group.client.status().open_calls == 1)
        assert all(call.cancel() for call in [*hold(1), running])
