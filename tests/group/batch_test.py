"""lockstep batch."""

import json
import signal
import subprocess
import time

import pytest

from tests.support.program import START_TIMEOUT_S, error_line, lockstep, spawn
from tests.support.scripted_agent import ENDLESS, GREETING, GREETING_REPLY, write_scripted_agent

CHAT, COMPLETIONS, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/responses"


class Batch:
    def __init__(self, model, folder):
        self.model, self.input, self.output = model, folder / "in.jsonl", folder / "out.jsonl"

    def write(self, lines):
        self.input.write_text("".join(f"{each}\n" for each in lines))

    def arguments(self, *more):
        files = ["--input", self.input, "--output", self.output]
        return [
            "batch",
            "--device",
            "cpu",
            "--kv-tokens",
            1 << 17,
            "--model",
            self.model,
            *files,
            *more,
        ]

    def run(self, *more, under=()):
        """The answers, in the order of their lines."""
        result = lockstep(*self.arguments(*more), under=under)
        assert (result.returncode, result.stdout) == (0, ""), result.stderr
        self.log = result.stderr
        answers = map(json.loads, self.output.read_text().splitlines())
        return sorted(answers, key=lambda answer: int(answer["id"].split("_")[2]))

    def refusal(self, *more):
        before = self.output.read_bytes()
        line = error_line(lockstep(*self.arguments(*more)), 2)
        assert self.output.read_bytes() == before
        return line


@pytest.fixture(scope="module")
def agent(tmp_path_factory):
    return write_scripted_agent(tmp_path_factory.mktemp("agent"))


@pytest.fixture
def batch(agent, tmp_path):
    return Batch(agent, tmp_path)


def line(custom_id, url=COMPLETIONS, **body):
    return json.dumps({"custom_id": custom_id, "method": "POST", "url": url, "body": body})


def counting_lines(count):
    return [line(f"r{i}", prompt=ENDLESS, max_tokens=i + 1) for i in range(count)]


def assert_counted(answers, count):
    texts = [(a["custom_id"], a["response"]["body"]["choices"][0]["text"]) for a in answers]
    assert texts == [(f"r{i}", ("zx" * count)[: i + 1]) for i in range(count)]


def test_each_route_answers(batch):
    body_first = {"body": {"prompt": '"}H', "seed": 2**64 - 1}, "url": COMPLETIONS}
    lines = [
        "\ufeff" + line('é"\n', CHAT, messages=[{"role": "user", "content": GREETING}]) + "\r",
        " ",
        json.dumps(body_first | {"custom_id": "body"}),
        line("body", RESPONSES, input=GREETING),
    ]
    batch.input.write_text("\n".join(lines))
    answers = batch.run("--tp", 2)
    assert [(a["custom_id"], a["error"], a["response"]["status_code"]) for a in answers] == [
        (custom_id, None, 200) for custom_id in ('é"\n', "body", "body")
    ]
    chat, completion, response = (answer["response"]["body"] for answer in answers)
    assert chat["choices"][0]["message"]["content"] == GREETING_REPLY
    assert completion["choices"][0]["text"] == GREETING_REPLY
    assert response["output"][0]["content"][0]["text"] == GREETING_REPLY
    assert "3 of 3 requests answered, 0 with an error" in batch.log


def test_a_bad_line_gets_an_error_and_the_rest_their_answers(batch):
    cases = [
        ("not JSON", None, None, "not valid JSON"),
        ("[1]", None, None, "not a JSON object"),
        (line("cut", prompt="a")[:-4], "cut", None, "its body has no end"),
        (line(None, prompt="a"), None, None, "custom_id: "),
        (line("url", "/v1/embeddings"), "url", None, "url: "),
        (line("get").replace("POST", "GET"), "get", None, "method: "),
        (line("list").replace("{}", "[{}]"), "list", None, "body: "),
        (line("huge", prompt="a" * (17 << 20)), "huge", None, "over the limit"),
        (line("field", prompt="a", top_p=2), "field", 400, "top_p"),
        (line("stream", prompt="a", stream=True), "stream", 400, "stream: "),
        (line("model", prompt="a", model="other"), "model", 404, "'other'"),
    ]
    batch.write([*(case[0] for case in cases), *counting_lines(2)])
    answers = batch.run()
    assert_counted(answers[len(cases) :], 2)
    for number, (_, custom_id, status, cause) in enumerate(cases, 1):
        answer = answers[number - 1]
        assert (answer["custom_id"], answer["error"]["line"]) == (custom_id, number)
        assert (answer["response"] or {}).get("status_code") == status
        assert cause in answer["error"]["message"]
    assert batch.run() == answers and "11 with an error" in batch.log


def test_lines_wait_for_room(batch):
    counts = [1, 4, 1, 1, 3, 2, 4, 4, 1, 2] * 4
    batch.write(line(str(n), prompt=ENDLESS, max_tokens=20, stop="xzx", n=n) for n in counts)
    answers = batch.run("--max-batch", 3, "--max-queue", 1)
    assert [len(answer["response"]["body"]["choices"]) for answer in answers] == counts


def test_killed_and_run_again_it_answers_each_line_once(batch):
    count = 60
    # The last line takes minutes, so the first run cannot end before it is killed.
    batch.write([*counting_lines(count), line("endless", prompt=ENDLESS, max_tokens=130_000)])
    batch.output.touch()
    arguments = batch.arguments("--max-batch", 2, "--tp", 2)
    with spawn(*arguments, stderr=subprocess.DEVNULL) as process:
        try:
            deadline_s = time.monotonic() + START_TIMEOUT_S
            while batch.output.read_bytes().count(b"\n") < 10:
                assert process.poll() is None and time.monotonic() < deadline_s
                time.sleep(0.002)
            process.send_signal(signal.SIGSTOP)
            assert "another batch" in error_line(lockstep(*batch.arguments()), 2)
        finally:
            process.kill()
    kept = batch.output.read_bytes().rpartition(b"\n")[0]
    batch.write(counting_lines(count))
    batch.output.write_bytes(kept[:-20])
    assert_counted(batch.run(), count)
    assert batch.output.read_bytes().startswith(kept.rpartition(b"\n")[0])


@pytest.mark.parametrize("size", [1, 17, 25, 60, -1])
def test_a_torn_first_answer_is_made_again(size, batch):
    batch.write(counting_lines(1))
    batch.run()
    batch.output.write_bytes(batch.output.read_bytes()[:size])
    batch.write(counting_lines(2))
    assert_counted(batch.run(), 2)


@pytest.mark.parametrize(
    "text",
    ["notes", "notes\n", '{"id":"batch_req_1a2b","custom_id":"r0"}', '{"custom_id": "r0"}\n'],
)
def test_a_file_of_anothers_is_left_alone(text, batch):
    batch.write(counting_lines(1))
    batch.output.write_text(text)
    assert f"line 1 of {batch.output} is not an answer" in batch.refusal()


def test_answers_to_another_input_or_model_are_left_alone(batch, model):
    batch.write(counting_lines(1))
    batch.run()
    assert "not an answer" in batch.refusal("--model", model)
    batch.write([line("r0", prompt="changed")])
    assert "not an answer" in batch.refusal()
    batch.output = batch.input
    assert "not an answer" in batch.refusal()


def test_a_write_that_fails_is_an_error_and_can_be_resumed(batch):
    batch.write(counting_lines(40))
    small_disk = ["bash", "-c", 'trap "" XFSZ; ulimit -f 4; exec "$@"', "-"]
    result = lockstep(*batch.arguments(), under=small_disk)
    assert result.returncode == 1 and f"{batch.output}: File too large" in result.stderr
    assert_counted(batch.run(), 40)


def test_files_are_checked_before_the_model_loads(batch):
    assert "No such file" in error_line(lockstep(*batch.arguments()), 2)
    assert not batch.output.exists()
    batch.input.mkdir()
    assert "not a regular file" in error_line(lockstep(*batch.arguments()), 2)
    assert "--input and --output" in error_line(lockstep("batch", "--model", batch.model), 2)
