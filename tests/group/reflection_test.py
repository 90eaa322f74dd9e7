"""Server reflection, from which a client with no files learns the services."""

import pytest
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from grpc import StatusCode

from tests.support.client import SERVICE, failure
from tests.support.program import Group

SERVICES = [
    "grpc.health.v1.Health",
    "grpc.reflection.v1.ServerReflection",
    "grpc.reflection.v1alpha.ServerReflection",
    "lockstep.v1.Inference",
    "vllm.grpc.engine.VllmEngine",
]


def ask(client, *questions, version="v1"):
    method = client.method(f"grpc.reflection.{version}.ServerReflection.ServerReflectionInfo")
    return list(method(questions))


def file_of(answer):
    (packed,) = answer.file_descriptor_response.file_descriptor_proto
    return descriptor_pb2.FileDescriptorProto.FromString(packed)


@pytest.mark.parametrize("version", ["v1", "v1alpha"])
def test_every_listed_service_is_described(version, client):
    (listing,) = ask(client, {"list_services": "", "host": "h"}, version=version)
    assert sorted(each.name for each in listing.list_services_response.service) == SERVICES
    assert listing.valid_host == listing.original_request.host == "h"
    pool = descriptor_pool.DescriptorPool()
    questions = [{"file_containing_symbol": name} for name in SERVICES]
    for name, answer in zip(SERVICES, ask(client, *questions, version=version), strict=True):
        pool.Add(file_of(answer))
        assert pool.FindServiceByName(name).methods


def test_a_client_built_from_it_sends_text_as_strings(client):
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file_of(*ask(client, {"file_by_filename": "proto/inference.proto"})))
    method = pool.FindMethodByName("lockstep.v1.Inference.Tokenize")
    text = method.input_type.fields_by_name["text"]
    assert text.type == text.TYPE_STRING
    message = message_factory.GetMessageClass(method.input_type)(text="é")
    reply = client.channel.unary_unary(SERVICE + "Tokenize")(message.SerializeToString(), 30)
    assert message_factory.GetMessageClass(method.output_type).FromString(reply).ids == [195, 169]


@pytest.mark.parametrize(
    "symbol",
    [
        "Inference.Generate",
        "Sampling",
        "Sampling.top_p",
        "Sampling.LogitBiasEntry",
        "FinishReason",
        "FINISH_REASON_STOP",
    ],
)
def test_each_kind_of_symbol_is_found(symbol, client):
    (answer,) = ask(client, {"file_containing_symbol": f"lockstep.v1.{symbol}"})
    assert file_of(answer).package == "lockstep.v1"


def test_a_bad_question_gets_an_error_and_the_stream_goes_on(client):
    *unknown, empty, extensions = ask(
        client,
        {"file_containing_symbol": "lockstep.v1.Inference.Nothing"},
        {"file_containing_symbol": "lockstep.control.Control"},
        {"file_containing_symbol": ""},
        {"file_by_filename": "lockstep.v1.Inference"},
        {"file_containing_extension": {"containing_type": "lockstep.v1.Usage"}},
        {"all_extension_numbers_of_type": "lockstep.v1.Inference"},
        {},
        {"all_extension_numbers_of_type": "lockstep.v1.Usage"},
    )
    assert [each.error_response.error_code for each in unknown] == [
        StatusCode.NOT_FOUND.value[0]
    ] * 6
    assert empty.error_response.error_code == StatusCode.INVALID_ARGUMENT.value[0]
    assert extensions.all_extension_numbers_response.base_type_name == "lockstep.v1.Usage"
    assert ask(client) == []


def test_only_health_needs_no_key(model):
    with Group(model, {"LOCKSTEP_API_KEY": "key"}) as group:
        client = group.client
        assert failure(ask, client, {"list_services": ""})[0] == StatusCode.UNAUTHENTICATED
        check = client.method("vllm.grpc.engine.VllmEngine.HealthCheck")
        assert failure(check)[0] == StatusCode.UNAUTHENTICATED
        reply = client.method("grpc.health.v1.Health.Check")()
        assert reply.status == reply.SERVING
