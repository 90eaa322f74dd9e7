"""A grpcio client of the public API, with message classes made from the built descriptor."""

import functools
import os
import time
from dataclasses import dataclass, field
from pathlib import Path

import grpc
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

CALL_TIMEOUT_S = 120
END_OF_SEQUENCE, STOP, LENGTH = 1, 2, 3
SERVICE = "/lockstep.v1.Inference/"


def binary():
    if "LOCKSTEP_BINARY" not in os.environ:
        pytest.fail("LOCKSTEP_BINARY is not set; run the tests with tools/test", pytrace=False)
    return Path(os.environ["LOCKSTEP_BINARY"]).absolute()


@functools.cache
def descriptors():
    pool = descriptor_pool.DescriptorPool()
    data = (binary().parent / "proto/public.desc").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
        pool.Add(file)
    return pool


@functools.cache
def message_class(name):
    descriptor = descriptors().FindMessageTypeByName(f"lockstep.v1.{name}")
    return message_factory.GetMessageClass(descriptor)


def request(prompt, **fields):
    """A GenerateRequest for text or ids. The fields of Sampling go among the others."""
    sampling_fields = message_class("Sampling").DESCRIPTOR.fields_by_name
    sampling = {name: fields.pop(name) for name in list(fields) if name in sampling_fields}
    if sampling:
        fields["sampling"] = sampling
    if isinstance(prompt, str):
        fields["text"] = prompt
    elif prompt is not None:
        fields["tokens"] = {"ids": [int(token) for token in prompt]}
    return message_class("GenerateRequest")(**fields)


@dataclass
class Completion:
    """The messages of one Generate call, and what they add up to."""

    messages: list = field(repr=False)

    def __post_init__(self):
        *earlier, last = self.messages
        assert last.finish_reason and last.HasField("usage")
        assert not any(each.finish_reason or each.HasField("usage") for each in earlier)
        self.finish_reason, self.usage = last.finish_reason, last.usage
        self.ids = [token for each in self.messages for token in each.token_ids]
        self.text = "".join(each.text for each in self.messages)
        self.logprobs = [entry for each in self.messages for entry in each.logprobs]
        self.prompt_logprobs = [entry for each in self.messages for entry in each.prompt_logprobs]
        assert self.usage.completion_tokens == len(self.ids)


def endless(prompt=(1,), **fields):
    """A request that runs to the end of the context."""
    return request(prompt, temperature=0, ignore_eos=True, **fields)


def finish(stream):
    return Completion(list(stream))


def values(entries):
    return [entry.logprob for entry in entries]


def failure(call, *arguments, **keywords):
    """The status code and message with which a call fails."""
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **keywords)
    return caught.value.code(), caught.value.details()


def wait_until(condition, timeout_s=30):
    deadline = time.monotonic() + timeout_s
    while not (result := condition()):
        assert time.monotonic() < deadline, f"still waiting after {timeout_s} s"
        time.sleep(0.005)
    return result


class Client:
    """One connection of its own."""

    def __init__(self, address, key=None, options=()):
        own = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
        self.channel = grpc.insecure_channel(address, [*own, *options])
        self.metadata = [("authorization", f"Bearer {key}")] if key else []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()

    def start(self, message, timeout_s=CALL_TIMEOUT_S):
        """Begins a Generate call with a message, or with raw bytes, and returns its stream."""
        parse = message_class("GenerateResponse").FromString
        method = self.channel.unary_stream(SERVICE + "Generate", response_deserializer=parse)
        return method(_serialize(message), timeout=timeout_s, metadata=self.metadata)

    def start_streaming(self, message):
        """Returns the rest of the stream, once its first message has come."""
        stream = self.start(message)
        next(stream)
        return stream

    def run(self, message):
        return finish(self.start(message))

    def run_together(self, messages):
        return [finish(stream) for stream in [self.start(message) for message in messages]]

    def generate(self, prompt, **fields):
        return self.run(request(prompt, **fields))

    def call(self, name, message, reply):
        parse = message_class(reply).FromString
        method = self.channel.unary_unary(SERVICE + name, response_deserializer=parse)
        return method(_serialize(message), timeout=CALL_TIMEOUT_S, metadata=self.metadata)

    def method(self, full_name):
        """Any public method, as a function of its request's fields, or of a list of such dicts."""
        found = descriptors().FindMethodByName(full_name)
        request_class = message_factory.GetMessageClass(found.input_type)
        sides = (found.client_streaming, found.server_streaming)
        stub = getattr(self.channel, "_".join("stream" if side else "unary" for side in sides))(
            f"/{found.containing_service.full_name}/{found.name}",
            lambda fields: request_class(**fields).SerializeToString(),
            message_factory.GetMessageClass(found.output_type).FromString,
        )

        def call(requests=None, /, **fields):
            argument = iter(requests) if found.client_streaming else fields
            return stub(argument, timeout=CALL_TIMEOUT_S, metadata=self.metadata)

        return call

    def tokenize(self, text, add_special_tokens=False):
        message = message_class("TokenizeRequest")(text=text, add_special_tokens=add_special_tokens)
        return list(self.call("Tokenize", message, "TokenIds").ids)

    def detokenize(self, ids):
        message = message_class("TokenIds")(ids=ids)
        return self.call("Detokenize", message, "DetokenizeResponse").text

    def status(self):
        return self.call("GetStatus", b"", "Status")

    def start_reload(self, model):
        """Begins a Reload call, and returns its future."""
        parse = message_class("ReloadResponse").FromString
        method = self.channel.unary_unary(SERVICE + "Reload", response_deserializer=parse)
        message = _serialize(message_class("ReloadRequest")(model=str(model)))
        return method.future(message, timeout=CALL_TIMEOUT_S, metadata=self.metadata)

    def reload(self, model):
        return self.start_reload(model).result()

    def wait_for_load(self, running, waiting=0):
        def reached():
            status = self.status()
            load = status.running_requests, status.waiting_requests
            return status if load == (running, waiting) else None

        return wait_until(reached)

    def assert_all_pages_return(self):
        assert self.wait_for_load(0).kv_tokens_used == 0


def _serialize(message):
    return message if isinstance(message, bytes) else message.SerializeToString()
