"""The command line: what each command prints, and how it fails."""

import json
import shutil
import socket

import pytest

from tests.support.checkpoint import make_tokenizer
from tests.support.client import endless
from tests.support.program import Group, error_line, is_alive, lockstep

SERVE = ["serve", "--device", "cpu", "--listen", "127.0.0.1:0"]
BENCHES = ["bench decode", "bench prefill", "bench allreduce", "bench control", "bench serve"]


def output(*arguments, **keywords):
    result = lockstep(*arguments, **keywords)
    assert result.returncode == 0, result.stderr
    return result.stdout


def json_lines(*arguments):
    return [json.loads(line) for line in output(*arguments, "--json").splitlines()]


@pytest.mark.parametrize("command", ["serve", "generate", "status", "tokenize", *BENCHES])
def test_help(command):
    assert command in output("--help")
    assert output("help", *command.split()) == output("--help")
    assert f"example: lockstep {command} --" in output(*command.split(), "--help")


def test_help_shows_the_defaults_whatever_comes_before_it():
    assert output(*SERVE, "--tp", 4, "--no-graph", "--colour", "-h") == output("serve", "--help")
    assert "--server" in error_line(lockstep("generate", "--prompt", "--help"), 2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "--help"),
        (["sreve"], "sreve"),
        (["bench"], "decode"),
        (SERVE, "--model"),
        ([*SERVE, "--model"], "--model"),
        ([*SERVE, "--model", "/no/such/folder"], "/no/such/folder"),
        ([*SERVE, "--model", "MODEL", "--colour"], "--colour"),
        ([*SERVE, "--model", "MODEL", "--tp", "0"], "--tp"),
        ([*SERVE, "--model", "MODEL", "--tp", "two"], "--tp"),
        ([*SERVE, "--model", "MODEL", "--tp", "5"], "heads"),
        ([*SERVE, "--model", "MODEL", "--max-context", "1025"], "1024"),
        ([*SERVE, "--model", "MODEL", "--drain-timeout", "nan"], "--drain-timeout"),
        ([*SERVE, "--model", "MODEL", "--ready-file", "/no/such/file"], "--ready-file"),
        (["serve", "--model", "MODEL", "--listen", "127.0.0.1:0", "--device", "tpu"], "--device"),
        (["serve", "--model", "MODEL", "--listen", "127.0.0.1"], "HOST:PORT"),
        (["generate", "--model", "MODEL"], "--prompt"),
        (["generate", "--prompt", "a"], "--server"),
        (["status", "--server", "127.0.0.1"], "HOST:PORT"),
        (["status", "--server", "http://127.0.0.1:0"], "HOST:PORT"),
        (["tokenize"], "--model"),
    ],
    ids=str,
)
def test_a_bad_option_exits_with_2(arguments, cause, model):
    result = lockstep(*(model if each == "MODEL" else each for each in arguments))
    assert cause in error_line(result, 2)


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "tokenizer.json"])
def test_a_truncated_file_exits_with_2(name, model, tmp_path):
    shutil.copytree(model, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_bytes((model / name).read_bytes()[:-10])
    assert name in error_line(lockstep(*SERVE, "--model", tmp_path, "--tp", 2), 2)


def test_cuda_never_falls_back(model):
    arguments = ["generate", "--model", model, "--prompt", "a", "--max-tokens", 1]
    no_gpu = {"CUDA_VISIBLE_DEVICES": ""}
    result = lockstep(*arguments, "--device", "cuda", environment=no_gpu)
    assert result.returncode and "--device cuda" in error_line(result, result.returncode)
    assert "CPU" in lockstep(*arguments, environment=no_gpu).stderr


@pytest.mark.parametrize("command", [["status"], ["generate", "--prompt", "a"], ["bench", "serve"]])
def test_a_server_that_is_not_there_exits_with_1(command):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert address in error_line(lockstep(*command, "--server", address), 1)


def test_generate_streams_text_and_reports_speed(group, model):
    expected = group.client.generate("the é", max_tokens=20, temperature=0).text
    arguments = ["generate", "--prompt", "the é", "--max-tokens", 20, "--temperature", 0]
    for source in (["--server", group.address], ["--model", model, "--device", "cpu", "--tp", 2]):
        result = lockstep(*arguments, *source)
        assert (result.returncode, result.stdout) == (0, expected + "\n")
        assert "20 tokens at" in result.stderr


def test_generate_passes_its_options_on(group):
    sampling = {"temperature": 1.5, "top_k": 30, "top_p": 0.9, "min_p": 0.02, "seed": 2**63 + 1}
    unstopped = group.client.generate([4, 5], max_tokens=50, ignore_eos=True, **sampling)
    stop = next(each for each in unstopped.text[20:] if each.isalnum())
    expected = group.client.generate([4, 5], stop=[stop], ignore_eos=True, **sampling)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in sampling.items()]
    flags += ["--prompt-ids", "4,5", "--ignore-eos", "--stop", "never", "--stop", stop]
    [result] = json_lines("generate", "--server", group.address, *flags)
    assert (result["text"], result["token_ids"]) == (expected.text, expected.ids)
    assert result["finish_reason"] == "stop"
    usage = {"prompt_tokens": 2, "completion_tokens": len(expected.ids), "cached_tokens": 0}
    assert result["usage"] == usage | {"drafted_tokens": 0, "accepted_tokens": 0}


def test_generate_prints_each_choice(group, model):
    fields = {"max_tokens": 9, "ignore_eos": True}
    expected = [group.client.generate("a", seed=seed, **fields) for seed in (3, 4, 5)]
    arguments = ["generate", "--prompt", "a", "--max-tokens", 9, "--ignore-eos", "--seed", 3]
    printed = json_lines(*arguments, "--n", 3, "--model", model, "--device", "cpu")
    assert [(each["index"], each["token_ids"]) for each in printed] == [
        *enumerate(each.ids for each in expected)
    ]
    text = "".join(each.text + "\n" for each in expected).replace("\r", "\n")
    assert output(*arguments, "--n", 3, "--server", group.address) == text


def test_generate_passes_its_salt_on(group):
    arguments = ["generate", "--server", group.address, "--prompt", "z" * 40, "--max-tokens", 1]
    results = [json_lines(*arguments, "--cache-salt", salt)[0] for salt in "aba"]
    assert [each["usage"]["cached_tokens"] for each in results] == [0, 0, 32]


def test_generate_reports_a_refusal(group):
    result = lockstep("generate", "--server", group.address, "--prompt", "a", "--max-tokens", 5000)
    assert "max_tokens" in error_line(result, 2)


def test_status(model):
    with Group(model, tp=2, served_model_name="tiny", kv_tokens=2048, max_context=512) as group:
        group.client.run(endless(max_tokens=7))
        group.client.assert_all_pages_return()
        answer = group.client.status()
        [printed] = json_lines("status", "--server", group.address)
        table = output("status", "--server", group.address)
        assert answer.ranks[0].pid == group.process.pid and is_alive(answer.ranks[1].pid)

    assert (answer.model, answer.max_context, answer.vocab_size) == ("tiny", 512, 300)
    assert (answer.kv_tokens_total, answer.kv_tokens_used) == (2048, 0)
    assert output("--version") == f"lockstep {answer.version}\n"
    for index, (rank, printed_rank) in enumerate(zip(answer.ranks, printed["ranks"], strict=True)):
        assert (rank.rank, rank.host, rank.steps) == (index, socket.gethostname(), 7)
        assert printed_rank == {
            name: getattr(rank, name) for name in rank.DESCRIPTOR.fields_by_name
        }
        assert str(rank.pid) in table and rank.device in table
    for name in set(answer.DESCRIPTOR.fields_by_name) - {"ranks"}:
        assert printed[name] == getattr(answer, name)
    assert "tiny" in table and "0 of 2048 tokens used, 0 preemptions" in table


@pytest.mark.parametrize("text", ["", "the thing é\n"])
def test_tokenize_needs_only_the_tokenizer(text, model, tmp_path):
    shutil.copy(model / "tokenizer.json", tmp_path)
    ids = json.loads(output("tokenize", "--model", tmp_path, stdin=text))
    assert ids == make_tokenizer().encode(text, add_special_tokens=False).ids


def test_generate_prints_logprobs(group, reference):
    arguments = ["--server", group.address, "--prompt-ids", "1,5,9", "--max-tokens", 4]
    printed = json.loads(lockstep("generate", *arguments, "--ignore-eos", "--logprobs").stdout)
    exact = reference.score([1, 5, 9, *printed["token_ids"]])
    assert printed["prompt_logprobs"] + printed["logprobs"] == pytest.approx(exact, abs=1e-3)
