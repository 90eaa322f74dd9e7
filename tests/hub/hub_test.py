"""The hub client, against a mock hub and a mock storage server on loopback."""

import json
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.client import wait_until
from tests.support.hub import (
    COMMIT,
    INDEX,
    MODEL,
    SINGLE,
    WANTED,
    WEIGHTS,
    contents,
    etag_of,
    outcome,
)


def test_downloads_only_what_is_needed_into_the_shared_layout(hub):
    folder = hub.resolve()
    assert folder == hub.cached / "snapshots" / COMMIT
    assert contents(folder) == WANTED
    assert (hub.cached / "refs/main").read_text() == COMMIT
    for name, data in WANTED.items():
        assert os.readlink(folder / name) == f"../../blobs/{etag_of(name, data)}"
    assert len(contents(hub.cached / "blobs")) == len(WANTED)


def test_each_kind_of_file_is_fetched_when_first_asked_for(hub):
    assert set(contents(hub.resolve(MODEL, "config"))) == {"config.json", "generation_config.json"}
    assert SINGLE not in contents(hub.resolve(MODEL, "tokenizer"))
    hub.refs["old"], hub.refs["main"] = COMMIT, "d1" * 20
    assert contents(hub.resolve()) == contents(hub.cached / "snapshots" / COMMIT) == WANTED


def test_chat_templates_come_with_the_tokenizer(hub):
    names = [
        "chat_template.jinja",
        "chat_template.json",
        "additional_chat_templates/tool_use.jinja",
    ]
    hub.files |= {name: name.encode() for name in names}
    folder = hub.resolve(MODEL, "tokenizer")
    assert [(folder / name).read_text() for name in names] == names


@pytest.mark.parametrize("lacking", [None, "tokenizer.json"])
def test_a_cached_model_needs_no_network(hub, lacking):
    hub.files.pop(lacking, None)
    folder = hub.resolve()
    hub.hub_requests.clear()
    assert hub.resolve() == hub.resolve(HF_HUB_OFFLINE="1") == folder
    assert hub.resolve(f"{MODEL}@{COMMIT}") == folder
    assert not hub.hub_requests


def test_another_programs_cache_is_used(hub):
    folder = hub.cached / "snapshots" / COMMIT
    folder.mkdir(parents=True)
    (hub.cached / "refs").mkdir()
    (hub.cached / "refs/main").write_text(COMMIT)
    for name, data in WANTED.items():
        (folder / name).write_bytes(data)
    assert hub.resolve() == folder
    assert not hub.hub_requests


def forget(hub, name):
    """Leaves the cache as a program would that has not asked for `name`."""
    (hub.cached / "snapshots" / COMMIT / name).unlink()
    shutil.rmtree(hub.cached / ".no_exist")
    hub.hub_requests.clear()


@pytest.mark.parametrize(
    "name", ["generation_config.json", "tokenizer_config.json", "chat_template.jinja"]
)
def test_an_optional_file_that_the_cache_lacks_is_fetched_once(hub, name):
    hub.files["chat_template.jinja"] = b"{{ messages }}"
    folder = hub.resolve()
    forget(hub, name)
    assert name not in contents(hub.resolve(HF_HUB_OFFLINE="1")) and not hub.hub_requests
    assert hub.resolve() == folder and contents(folder)[name] == hub.files[name]
    hub.hub_requests.clear()
    assert hub.resolve() == folder and not hub.hub_requests


@pytest.mark.parametrize("status", [401, 429, 503])
def test_without_the_hub_what_is_cached_serves_at_once(hub, status):
    folder = hub.resolve()
    forget(hub, "generation_config.json")
    hub.refusals = [(status, {"Retry-After": "100"})]
    result = hub.run()
    assert (result.returncode, result.stdout.strip()) == (0, str(folder))
    assert "generation_config.json" in result.stderr and len(hub.hub_requests) == 1


ADAPTER = {"adapter_config.json": b"{}", "adapter_model.safetensors": WEIGHTS[:100]}


@pytest.mark.parametrize("files", ["adapter tokenizer", "config tokenizer weights"])
@pytest.mark.parametrize("tokenizer", [{}, {"tokenizer.json": b"{}"}])
def test_an_adapter_needs_no_config(hub, files, tokenizer):
    hub.files = ADAPTER | tokenizer
    folder = hub.resolve(MODEL, files)
    assert contents(folder) == hub.files
    hub.hub_requests.clear()
    assert hub.resolve(MODEL, files) == hub.resolve(MODEL, files, HF_HUB_OFFLINE="1") == folder
    assert not hub.hub_requests


def test_a_model_beside_a_cached_adapter_is_still_fetched(hub):
    hub.files |= ADAPTER
    assert contents(hub.resolve(MODEL, "adapter")) == ADAPTER
    assert contents(hub.resolve()) == WANTED | ADAPTER


def test_what_an_adapter_lacks_is_named(hub):
    hub.expect_error(2, "no adapter_config.json", MODEL, "adapter")
    hub.files = {"adapter_config.json": b"{}", "adapter_model.bin": b"old"}
    hub.expect_error(2, "convert an adapter_model.bin", MODEL, "adapter", HF_HUB_CACHE="other")


def test_shards_follow_the_index_and_a_lost_one_is_fetched_again(hub):
    shards = {"part 1.safetensors": WEIGHTS[:1000], "part-2.safetensors": WEIGHTS[1000:]}
    del hub.files[SINGLE]
    index = json.dumps({"weight_map": dict(zip("ab", shards, strict=True))}).encode()
    hub.files |= shards | {INDEX: index}
    folder = hub.resolve(MODEL, "weights")
    (folder / "part-2.safetensors").resolve().unlink()
    hub.expect_error(2, "HF_HUB_OFFLINE", MODEL, "weights", HF_HUB_OFFLINE="true")
    assert contents(hub.resolve(MODEL, "weights")) == shards | {INDEX: index}
    assert len(hub.storage_requests) == 3


def test_revisions(hub):
    hub.refs["refs/pr/1"] = "d1" * 20
    assert hub.resolve(f"{MODEL}@refs/pr/1").name == "d1" * 20
    assert (hub.cached / "refs/refs/pr/1").read_text() == "d1" * 20
    assert hub.resolve(f"{MODEL}@{COMMIT}").name == COMMIT
    assert len(hub.storage_requests) == 1
    hub.expect_error(2, "no revision v9", f"{MODEL}@v9")


def test_where_the_cache_is(hub):
    assert hub.folder / "a" in hub.resolve(HF_HUB_CACHE="~/a").parents
    assert hub.folder / "b/huggingface/hub" in hub.resolve(HF_HOME="", XDG_CACHE_HOME="b").parents
    assert hub.folder / ".cache/huggingface/hub" in hub.resolve(HF_HOME="").parents
    (hub.folder / "file").touch()
    hub.expect_error(1, "cannot write", HF_HUB_CACHE="file")


@pytest.mark.parametrize(
    ("variable", "value", "folder"),
    [
        ("HF_HOME", "$HOME/hf", "hf/hub"),
        ("HF_HUB_CACHE", "~/${A}b/$A-$A", "x yb/x y-x y"),
        ("XDG_CACHE_HOME", "$HOME/$A", "x y/huggingface/hub"),
        ("HF_HUB_CACHE", "$UNSET/${UNSET}/${A/$/'*'", "$UNSET/${UNSET}/${A/$/'*'"),
        ("HF_HUB_CACHE", "$(touch ran)`touch ran`", "$(touch ran)`touch ran`"),
    ],
)
def test_variables_in_a_path_are_expanded_and_nothing_else(hub, variable, value, folder):
    found = hub.resolve(MODEL, "config", **{"HF_HOME": "", "A": "x y", variable: value})
    assert found == hub.folder / folder / "models--owner--model/snapshots" / COMMIT
    assert not (hub.folder / "ran").exists()


@pytest.mark.parametrize("in_file", [False, True])
def test_the_token_goes_to_the_hub_alone(hub, in_file):
    hub.token = "hf_secret"
    hub.expect_error(2, f"gated; accept its terms at {hub.endpoint}/{MODEL}, and set HF_TOKEN")
    hub.expect_error(2, "check that HF_TOKEN has access", HF_TOKEN="hf_wrong")
    if in_file:
        hub.home.mkdir()
        (hub.home / "token").write_text("hf_secret\n")
    assert contents(hub.resolve(HF_TOKEN="" if in_file else "hf_secret")) == WANTED
    assert [headers["Authorization"] for headers in hub.storage_requests] == [None]


@pytest.mark.parametrize(
    ("faults", "ranges"),
    [
        (["cut"] * 7, [None] + [f"bytes={n}000-" for n in range(1, 8)]),
        (["cut", "no ranges"], [None, "bytes=1000-"]),
        (["stall"], [None, "bytes=1000-"]),
    ],
)
def test_a_broken_transfer_is_resumed(hub, faults, ranges):
    hub.faults = faults
    assert contents(hub.resolve(HF_HUB_DOWNLOAD_TIMEOUT="1")) == WANTED
    assert hub.ranges() == ranges


def test_a_later_run_resumes(hub):
    hub.faults = ["cut", "expired"]
    hub.expect_error(1, f"cannot download {SINGLE}: HTTP status 403")
    assert contents(hub.resolve()) == WANTED
    assert hub.ranges() == [None, "bytes=1000-", "bytes=1000-"]


@pytest.mark.parametrize("size", [10, len(WEIGHTS), len(WEIGHTS) + 1])
def test_a_spoilt_partial_file_is_replaced(hub, size):
    (hub.cached / "blobs").mkdir(parents=True)
    (hub.cached / f"blobs/{etag_of(SINGLE, WEIGHTS)}.incomplete").write_bytes(bytes(size))
    assert contents(hub.resolve()) == WANTED


@pytest.mark.parametrize(("fault", "words"), [("corrupt", "hash"), ("long", "more than")])
def test_wrong_contents_are_not_kept(hub, fault, words):
    hub.faults = [fault]
    hub.expect_error(1, words)
    assert contents(hub.resolve()) == WANTED


@pytest.mark.parametrize(("etag", "words"), [("ab" * 20, "hash"), ("../escape", "ETag")])
def test_a_wrong_etag_is_refused(hub, etag, words):
    hub.etag = etag
    hub.expect_error(1, words, MODEL, "config")


@pytest.mark.parametrize("wait", [{"Retry-After": "2"}, {"RateLimit": '"resolvers";r=0;t=2'}])
def test_a_busy_hub_is_waited_for(hub, wait):
    hub.refusals = [(429, wait), (503, {})]
    started = time.monotonic()
    assert contents(hub.resolve()) == WANTED
    assert time.monotonic() - started >= 2


def test_retries_and_redirects_end(hub):
    hub.refusals = [(500, {})] * 6
    hub.expect_error(1, "cannot be reached: HTTP status 500")
    hub.refusals = [(307, {"Location": "/again"})] * 11
    hub.expect_error(1, "redirects")
    hub.refusals = [(307, {"Location": (hub.folder / "secret").as_uri()})]
    hub.expect_error(1, "protocol")


def test_processes_share_one_download(hub):
    hub.faults = ["slow"]
    with ThreadPoolExecutor(4) as pool:
        folders = list(pool.map(lambda _: contents(hub.resolve()), range(4)))
    assert folders == [WANTED] * 4
    assert len(hub.storage_requests) == 1


def partial_files(hub):
    return [*hub.cached.glob(f"blobs/{etag_of(SINGLE, WEIGHTS)}*.incomplete")]


def start_paused(hub, fault="pause"):
    """A download that has stored 1000 bytes of the weights, and whose lock keeps nobody out."""
    hub.faults = [fault]
    process = hub.start()
    wait_until(lambda: any(path.stat().st_size == 1000 for path in partial_files(hub)))
    for lock in hub.home.glob("hub/.locks/*/*.lock"):
        lock.unlink()
    return process


def test_without_locks_a_rival_that_starts_afresh_spoils_nothing(hub):
    first = start_paused(hub)
    hub.faults = ["corrupt", "expired"]
    hub.expect_error(1, "HTTP status 403")
    hub.unpausing.set()
    assert outcome(first).returncode == 0
    assert contents(hub.cached / "snapshots" / COMMIT) == WANTED
    assert not partial_files(hub)


@pytest.mark.parametrize("fault", ["pause", "pause, then corrupt"])
def test_without_locks_a_late_rival_leaves_the_finished_file_alone(hub, fault):
    late = start_paused(hub, fault)
    folder = hub.resolve()
    finished = (folder / SINGLE).stat()
    hub.unpausing.set()
    assert outcome(late).returncode == 0
    assert contents(folder) == WANTED
    now = (folder / SINGLE).stat()
    assert (now.st_ino, now.st_mtime_ns) == (finished.st_ino, finished.st_mtime_ns)
    assert not partial_files(hub)


def test_a_killed_download_is_resumed_and_leaves_nothing_behind(hub):
    killed = start_paused(hub)
    killed.kill()
    outcome(killed)
    assert contents(hub.resolve()) == WANTED
    assert hub.ranges() == [None, "bytes=1000-"]
    assert not partial_files(hub)


def test_runs_that_fail_do_not_fill_the_disk(hub):
    for faults in [["cut", "expired"], ["expired"], ["expired"]]:
        hub.faults = faults
        hub.expect_error(1, "HTTP status 403")
    (left,) = partial_files(hub)
    inode = left.stat().st_ino
    left.with_name(f"{etag_of(SINGLE, WEIGHTS)}.{'0' * 16}.incomplete").write_bytes(WEIGHTS[:10])
    hub.faults = ["cut", "expired"]
    hub.expect_error(1, "HTTP status 403")
    assert [path.read_bytes() for path in partial_files(hub)] == [WEIGHTS[:2000]]
    assert (hub.resolve() / SINGLE).stat().st_ino == inode


def test_another_programs_partial_file_is_resumed_out_of_its_reach(hub):
    (hub.cached / "blobs").mkdir(parents=True)
    with (hub.cached / f"blobs/{etag_of(SINGLE, WEIGHTS)}.incomplete").open("ab", 0) as theirs:
        theirs.write(WEIGHTS[:1000])
        folder = hub.resolve()
        theirs.write(WEIGHTS[1000:2000])
    assert contents(folder) == WANTED
    assert hub.ranges() == ["bytes=1000-"]
    assert not partial_files(hub)


def test_models_that_cannot_be_served_are_explained(hub):
    hub.expect_error(2, "no such folder, and no such model", "owner/typo")
    hub.refusals = [(200, {}, b"<html>Log in to this network</html>")]
    hub.expect_error(1, "HF_ENDPOINT")
    assert not hub.home.exists()
    del hub.files[SINGLE]
    hub.expect_error(2, f"has no {SINGLE}")


def test_an_unsupported_model_is_refused_before_its_weights(hub):
    hub.files["hf_quant_config.json"] = b'{"quantization": {"quant_algo": "NVFP4"}}'
    hub.expect_error(2, "NVFP4")
    assert not hub.storage_requests


def test_local_paths_never_reach_the_hub(hub):
    (hub.folder / MODEL).mkdir(parents=True)
    (hub.folder / "model.gguf").touch()
    assert hub.resolve() == hub.folder / MODEL
    hub.expect_error(2, "is a file", "model.gguf")
    for path in ["", "lama", "./lama", "../a/b", "/no/lama", "a/b/c", "a/b/", "~/a", "a/b@../c"]:
        hub.expect_error(2, f"{path}: no such folder", path)
    assert not hub.hub_requests
