"""A running group takes another checkpoint's weights, and no answer is of both."""

import json
import os
import shutil
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from tests.support.checkpoint import write_checkpoint
from tests.support.client import binary, endless, failure, finish, wait_until
from tests.support.cluster import Cluster
from tests.support.program import (
    LEAN_SANITIZER,
    Group,
    error_line,
    io_count,
    lockstep,
    resident_mib,
)
from tests.support.reloads import QUESTIONS, answer, answers, train, write_run

RELOADS = int(os.environ.get("LOCKSTEP_RELOADS", "4"))
# A context that takes minutes to fill. The cache is too small for all of the questions at once.
SHAPE = {"max_position_embeddings": 1 << 16}
CROWDED = {"kv_tokens": 192, "max_context": 128, "max_batch": 4, "prefill_tokens": 32}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("run")
    write_run(root, **SHAPE)
    return root


@pytest.fixture(scope="module")
def expected(root):
    """The answers of groups that were started on each checkpoint."""

    def ask(name):
        with Group(root / name, tp=2, **CROWDED) as group:
            return answers(group.client)

    both = {name: ask(name) for name in ("first", "second")}
    assert all(one[0] != other[0] for one, other in zip(*both.values(), strict=True))
    return both


def start(root, **options):
    return Group(root / "first", LEAN_SANITIZER, tp=2, reload_root=root, **options)


def begin_reload(group, folder):
    """Returns the call's future once new requests are held back."""
    count = group.log().count("new requests wait")
    future = group.client.start_reload(folder)
    wait_until(lambda: group.log().count("new requests wait") > count)
    return future


def test_under_load_every_answer_is_wholly_one_checkpoints(root, expected):
    done, seen = threading.Event(), []

    def keep_asking(index):
        while not done.is_set():
            got = answer(group.client, QUESTIONS[index])
            seen.append(next((name for name in expected if expected[name][index] == got), "mixed"))

    def use():
        return [(resident_mib(pid), len(os.listdir(f"/proc/{pid}/fd"))) for pid in group.pids()]

    with start(root, **CROWDED) as group, ThreadPoolExecutor(8) as pool:
        askers = [pool.submit(keep_asking, i % len(QUESTIONS)) for i in range(8)]
        try:
            for count in range(1, RELOADS + 1):
                name = ("first", "second")[count % 2]
                assert group.client.reload(root / name).checkpoint == str(root / name)
                assert answer(group.client) == expected[name][0]
                if count == 2:
                    early = use()
            late = use()
        finally:
            done.set()
        for asker in askers:
            asker.result()
        status = group.client.status()
    print(f"{RELOADS} reloads, {Counter(seen)}; MiB and files by rank: {early}, then {late}")
    assert set(seen) == {"first", "second"}
    assert status.reloads == RELOADS and status.preemptions > 0
    # AddressSanitizer's allocator grows on its own, but it reports every leak at exit.
    max_growth_mib = 24 if b"__asan_init" in binary().read_bytes() else 4
    for (early_mib, early_files), (late_mib, late_files) in zip(early, late, strict=True):
        assert late_mib < early_mib + max_growth_mib
        assert late_files <= early_files + 2 * (RELOADS % 2)  # The second has two more files.


@pytest.fixture(scope="module")
def shared_group(root):
    with start(root, max_batch=4, kv_tokens=1 << 16) as group:
        yield group


@pytest.fixture
def group(shared_group, root):
    yield shared_group
    shared_group.client.assert_all_pages_return()
    shared_group.client.reload(root / "first")


@pytest.fixture
def copy(root):
    """Of the second checkpoint, for a test to spoil."""
    folder = shutil.copytree(root / "second", root / "copy")
    yield folder
    shutil.rmtree(folder)


def refusal(group, path):
    code, message = failure(group.client.reload, path)
    assert code == grpc.StatusCode.INVALID_ARGUMENT, message
    return message


def test_old_requests_end_first_and_new_ones_wait(group, root, expected):
    client = group.client
    assert answer(client) == expected["first"][0]
    old = client.start_streaming(endless())
    reload = begin_reload(group, "second")
    new, dropped = client.start(QUESTIONS[0]), client.start(QUESTIONS[1])
    assert client.wait_for_load(1, 2).checkpoint == str(root / "first")
    dropped.cancel()
    client.wait_for_load(1, 1)
    assert failure(client.reload, "first")[1] == "another reload is under way"
    old.cancel()
    assert reload.result().checkpoint == client.status().checkpoint == str(root / "second")
    completion = finish(new)
    assert (completion.ids, completion.usage.cached_tokens) == (expected["second"][0][0], 0)


def test_a_cancelled_reload_lets_requests_through(group, expected):
    old = group.client.start_streaming(endless())
    begin_reload(group, "second").cancel()
    assert answer(group.client) == expected["first"][0]
    old.cancel()


def test_the_command(group, root, expected, monkeypatch):
    monkeypatch.chdir(root.parent)
    for model, name in [(f"{root.name}/second", "second"), ("first", "first")]:
        result = lockstep("reload", "--server", group.address, "--model", model)
        assert result.returncode == 0 and f"{root / name} serves" in result.stderr
        assert answer(group.client) == expected[name][0]
    assert str(root / "first") in lockstep("status", "--server", group.address).stdout
    assert "No such file" in error_line(
        lockstep("reload", "--server", group.address, "--model", "third"), 2
    )
    assert "--model" in error_line(lockstep("reload", "--server", group.address), 2)


def edit_json(name, change):
    def spoil(folder):
        path = folder / name
        settings = json.loads(path.read_text()) if path.exists() else {}
        change(settings) if callable(change) else settings.update(change)
        path.write_text(json.dumps(settings))

    return spoil


def rewrite(edit=train, **changes):
    return lambda folder: write_checkpoint(folder, edit, file_count=3, **SHAPE | changes)


def last_shard(folder):
    return folder / "model-00003-of-00003.safetensors"


def truncate(folder):
    os.truncate(last_shard(folder), last_shard(folder).stat().st_size - 1)


def diverge(weights):
    weights["model.layers.1.mlp.up_proj.weight"][:] = float("nan")


def swap_tokens(tokenizer):
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]


SPOILERS = {
    "is truncated": truncate,
    "00003.safetensors: No such file": lambda folder: last_shard(folder).unlink(),
    "intermediate_size is 96, and the group's is 100": rewrite(intermediate_size=96),
    "vocab_size is 301": rewrite(vocab_size=301),
    "its weights are bf16, and the group's are fp32": rewrite(torch_dtype="bfloat16"),
    "tie_word_embeddings is 1": rewrite(tie_word_embeddings=True),
    "not finite": rewrite(diverge),
    "rope_theta": edit_json("config.json", {"rope_theta": 5e5}),
    "eos_token_id has 7": edit_json("generation_config.json", {"eos_token_id": 7}),
    "suppress_tokens": edit_json("generation_config.json", {"suppress_tokens": [7]}),
    "stop_strings": edit_json("generation_config.json", {"stop_strings": ["a"]}),
    "repetition_penalty is 1.5": edit_json("generation_config.json", {"repetition_penalty": 1.5}),
    "token 97 of its tokenizer": edit_json("tokenizer.json", swap_tokens),
    "other ids": edit_json("tokenizer.json", {"post_processor": None}),
    "chat template": edit_json("tokenizer_config.json", {"chat_template": "{{ messages }}"}),
}


@pytest.mark.parametrize("cause", SPOILERS)
def test_an_unlike_checkpoint_is_refused_by_name(cause, group, copy, root, expected):
    SPOILERS[cause](copy)
    assert cause in refusal(group, copy)
    assert answer(group.client) == expected["first"][0]
    assert group.client.status().checkpoint == str(root / "first")


def spell_merges_as_text(tokenizer):
    tokenizer["model"]["merges"] = [" ".join(pair) for pair in tokenizer["model"]["merges"]]


@pytest.mark.parametrize(
    "change",
    [
        lambda folder: (folder / "tokenizer.json").unlink(),
        lambda folder: (folder / "train.log").symlink_to(folder.parents[1]),
        edit_json("tokenizer.json", spell_merges_as_text),
        edit_json("config.json", {"use_cache": False, "transformers_version": "5.0.0"}),
    ],
)
def test_what_a_trainer_changes_harmlessly_is_taken(change, group, copy, expected):
    change(copy)
    group.client.reload(copy)
    assert answer(group.client) == expected["second"][0]


def test_no_path_leaves_the_root(group, root, copy, expected):
    outside = shutil.copytree(copy, f"{root}-beside")
    (copy / "link").symlink_to(outside)
    for path in [outside, f"../{root.name}-beside", "copy/link", f"{outside}/absent", "../absent"]:
        assert "leads outside --reload-root" in refusal(group, path)
    for name in [last_shard(copy).name, "config.json", "tokenizer.json"]:
        (copy / name).unlink()
        (copy / name).symlink_to(f"{outside}/{name}")
        assert f"{name} leads outside --reload-root" in refusal(group, copy)
        (copy / name).unlink()
        shutil.copy(root / "second" / name, copy)
    for path in ["", "second\0", "a" * 5000]:
        assert refusal(group, path).startswith("model: ")
    assert answer(group.client) == expected["first"][0]


def test_a_hub_snapshot_of_links_is_taken(group, copy, expected):
    blobs = list(copy.iterdir())
    snapshot = copy / "snapshots/0123abcd"
    snapshot.mkdir(parents=True)
    (copy / "blobs").mkdir()
    for index, blob in enumerate(blobs):
        blob.rename(copy / "blobs" / str(index))
        (snapshot / blob.name).symlink_to(f"../../blobs/{index}")
    (copy / "latest").symlink_to(snapshot)
    assert group.client.reload(copy / "latest").checkpoint == str(snapshot)
    assert answer(group.client) == expected["second"][0]


def test_a_file_that_is_written_to_meanwhile_is_refused(group, copy, expected):
    old = group.client.start_streaming(endless())
    reload = begin_reload(group, copy)
    with last_shard(copy).open("r+b") as file:
        file.seek(-4, os.SEEK_END)
        file.write(bytes(4))
    old.cancel()
    assert "has changed during the reload" in failure(reload.result)[1]
    assert answer(group.client) == expected["first"][0]


def test_a_file_that_is_written_to_half_way_ends_the_group(tmp_path):
    weights = write_checkpoint(tmp_path, intermediate_size=1 << 14) / "model.safetensors"
    with Group(tmp_path, tp=2, reload_root=tmp_path, **CROWDED) as group:
        follower = group.pids()[1]

        def touch_while_it_is_read():
            """That can come too late, so it is tried until it does not."""
            read = io_count(follower, "rchar") + weights.stat().st_size // 8
            reload = group.client.start_reload(tmp_path)
            while not reload.done() and io_count(follower, "rchar") < read:
                pass
            weights.touch()
            return reload.code() == grpc.StatusCode.UNAVAILABLE

        wait_until(touch_while_it_is_read)
        assert group.wait() == 1
        assert "a reload has failed half-way" in group.log()


def test_every_node_needs_the_same_checkpoint_under_its_own_root(root, tmp_path, expected):
    with Cluster(root / "first", 2, reload_root=root, **CROWDED) as cluster:
        cluster.launch(1, reload_root=tmp_path)
        leader = cluster.launch(0)
        leader.await_ready()
        message = refusal(leader, root / "second")
        assert message.startswith("rank 1 on ") and "second: No such file" in message
        shutil.copytree(root / "first", tmp_path / "second")
        assert "weights is not the same for rank 1" in refusal(leader, root / "second")
        assert answer(leader.client) == expected["first"][0]
        shutil.rmtree(tmp_path / "second")
        shutil.copytree(root / "second", tmp_path / "second")
        leader.client.reload(root / "second")
        assert answer(leader.client) == expected["second"][0]


def test_a_stop_ends_a_reload_that_waits(root):
    with start(root, drain_timeout=0.2, max_batch=1) as group:
        old = group.client.start_streaming(endless())
        reload = begin_reload(group, "second")
        group.process.send_signal(signal.SIGTERM)
        assert failure(reload.result)[0] == failure(list, old)[0] == grpc.StatusCode.UNAVAILABLE
        assert group.wait() == 0


def test_the_first_checkpoint_may_be_deleted(root, copy):
    with Group(copy, reload_root=root, **CROWDED) as group:
        group.client.reload("first")
        for file in copy.iterdir():
            file.unlink()
        assert list(group.client.method("vllm.grpc.engine.VllmEngine.GetTokenizer")())


def test_reloads_need_a_root(root):
    with Group(root / "first", **CROWDED) as group:
        code, message = failure(group.client.reload, root / "second")
    assert code == grpc.StatusCode.FAILED_PRECONDITION and "--reload-root" in message
    options = ["--model", root / "first", "--listen", "127.0.0.1:0", "--device", "cpu"]
    result = lockstep("serve", *options, "--reload-root", root / "absent")
    assert "--reload-root" in error_line(result, 2)
