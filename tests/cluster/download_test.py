"""`lockstep download` fetches all that a launch needs, from a mock hub on loopback."""

from pathlib import Path

from tests.support.hub import MODEL, WANTED, contents
from tests.support.program import error_line, lockstep


def run(hub, *arguments):
    place = {"HF_HOME": str(hub.home), "HF_ENDPOINT": hub.endpoint, "no_proxy": "*"}
    unset = dict.fromkeys(["HF_HUB_OFFLINE", "HF_HUB_CACHE", "HF_TOKEN"])
    return lockstep(*arguments, environment=place | unset)


def download(hub, *arguments):
    return run(hub, "download", *arguments)


def test_it_prints_the_folder_and_asks_the_hub_only_once(hub):
    first = download(hub, "--model", MODEL)
    assert first.returncode == 0, first.stderr
    assert contents(Path(first.stdout.removesuffix("\n"))) == WANTED
    hub.hub_requests.clear()
    assert download(hub, "--model", MODEL).stdout == first.stdout
    assert not hub.hub_requests


def test_a_missing_or_unknown_model_is_named(hub):
    assert "--model is missing" in error_line(download(hub), 2)
    assert "owner/other" in error_line(download(hub, "--model", "owner/other"), 2)


def test_too_many_ranks_are_refused_before_they_start_and_before_the_weights(hub):
    # No rank could join in that time.
    options = ["--model", MODEL, "--tp", 256, "--join-timeout", 0.1]
    assert "heads" in error_line(run(hub, "generate", "--prompt", "a", *options), 2)
    assert not hub.storage_requests
