"""A client generated from smg-grpc-proto's own files, against our restatement of them."""

import hashlib

import grpc
import pytest
from smg_grpc_proto.generated import common_pb2
from smg_grpc_proto.generated import vllm_engine_pb2 as pb
from smg_grpc_proto.generated.vllm_engine_pb2_grpc import VllmEngineStub

from tests.support.checkpoint import EOS, write_checkpoint
from tests.support.client import CALL_TIMEOUT_S, descriptors, failure, values
from tests.support.program import Group

THEIRS = pb.DESCRIPTOR.services_by_name["VllmEngine"]
PROMPT = pb.TokenizedInput(original_text="abc", input_ids=[97, 98, 99])


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    with Group(write_checkpoint(folder), tp=2, served_model_name="tiny") as group:
        yield group.client
        group.client.assert_all_pages_return()


@pytest.fixture
def stub(client):
    return VllmEngineStub(client.channel)


def generate(stub, sampling, **fields):
    request = pb.GenerateRequest(tokenized=PROMPT, sampling_params=sampling, **fields)
    return list(stub.Generate(request, timeout=CALL_TIMEOUT_S))


def unread_fields(ours, theirs):
    """Asserts that each field of ours is theirs too, and yields those that only they have."""
    if ours.name == "Unsupported":
        return
    for field in ours.fields:
        other = theirs.fields_by_number[field.number]
        assert (field.name, field.type) == (other.name, other.type), field.full_name
        assert field.is_repeated == other.is_repeated, field.full_name
        if field.message_type:
            yield from unread_fields(field.message_type, other.message_type)
    yield from (each.name for each in theirs.fields if each.number not in ours.fields_by_number)


def test_names_numbers_and_types_are_theirs():
    unread = set()
    for method in descriptors().FindServiceByName(THEIRS.full_name).methods:
        other = THEIRS.methods_by_name[method.name]
        assert method.server_streaming == other.server_streaming
        unread |= set(unread_fields(method.input_type, other.input_type))
        list(unread_fields(method.output_type, other.output_type))
    # The first only qualifies a constraint. The others filter GetLoads, which has one entry.
    assert unread == {"grammar_from_first_token", "dp_rank", "include"}


@pytest.mark.parametrize("stream", [False, True])
def test_generate(stream, stub, client):
    fields = {"max_tokens": 8, "ignore_eos": True}
    sampling = pb.SamplingParams(n=2, seed=3, logprobs=2, prompt_logprobs=0, **fields)
    replies = generate(stub, sampling, stream=stream)
    ends = {each.complete.index: each.complete for each in replies if each.HasField("complete")}
    assert sorted(ends) == [0, 1]
    for index, end in ends.items():
        own = client.generate(PROMPT.input_ids, seed=3 + index, top_logprobs=2, **fields)
        assert (end.output_ids, end.finish_reason) == (own.ids, "length")
        assert (end.prompt_tokens, end.completion_tokens) == (3, 8)
        assert end.output_logprobs.token_logprobs == values(own.logprobs)
        scored = [each.HasField("value") for each in end.input_logprobs.token_logprobs]
        assert scored == [False, True, True]
        chunks = [each.chunk for each in replies if each.chunk.index == index]
        assert [token for each in chunks for token in each.token_ids] == own.ids * stream


def test_zeros_that_are_present_and_a_stop_string(stub):
    sampling = pb.SamplingParams(temperature=0, seed=0, logit_bias={120: 100}, stop=["xxx"])
    (reply,) = generate(stub, sampling)
    assert (reply.complete.output_ids, reply.complete.matched_stop_str) == ([120] * 3, "xxx")


def test_the_other_methods(stub):
    assert stub.HealthCheck(pb.HealthCheckRequest()).healthy
    model = stub.GetModelInfo(pb.GetModelInfoRequest())
    assert (model.served_model_name, model.eos_token_ids) == ("tiny", [EOS])
    assert stub.GetServerInfo(pb.GetServerInfoRequest()).max_num_seqs == 256
    assert stub.GetLoads(pb.GetLoadsRequest(include=["core"])).loads[0].max_total_num_tokens > 0
    assert stub.Abort(pb.AbortRequest(request_ids=["gone"])) == pb.AbortResponse()
    chunks = list(stub.GetTokenizer(common_pb2.GetTokenizerRequest()))
    assert chunks[-1].sha256 == hashlib.sha256(b"".join(each.data for each in chunks)).hexdigest()


def test_the_rest_is_unimplemented(stub):
    image = pb.MultimodalInputs(pixel_values=pb.TensorData(shape=[1], inline=b"1234"))
    results = [
        failure(generate, stub, pb.SamplingParams(grammar="root ::= x")),
        failure(generate, stub, None, mm_inputs=image),
        failure(generate, stub, None, kv_transfer_params=pb.KvTransferParams(remote_port=1)),
        failure(stub.Embed, pb.EmbedRequest(tokenized=PROMPT)),
        failure(stub.FlushCache, common_pb2.FlushCacheRequest()),
        failure(list, stub.SubscribeKvEvents(common_pb2.SubscribeKvEventsRequest())),
    ]
    assert {code for code, _ in results} == {grpc.StatusCode.UNIMPLEMENTED}
