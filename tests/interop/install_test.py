"""The release tarball and the Python package, away from the checkout and with no network."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.chat_model import GREETING, GREETING_REPLY, write_chat_model
from tests.support.program import Group, lockstep
from tests.support.web import CHAT, http_group, post

ROOT = Path(__file__).resolve().parents[2]
BUILD_TIMEOUT_S = 900
DEBIAN_12_GLIBC = "2.36"
MACHINES_OWN = r"lib(c|m|dl|rt|pthread|resolv|gcc_s|stdc\+\+|cublasLt|nccl)\.so"
OFFLINE_PIP = ["--no-index", "--no-deps", "--no-build-isolation", "--no-cache-dir", "--quiet"]


def run(*command, **keywords):
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=BUILD_TIMEOUT_S, **keywords
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return write_chat_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a release")
    tarball = run(ROOT / "tools/release", folder, env={**os.environ, "XZ_OPT": "-0"}).strip()
    run("tar", "-xf", tarball, cwd=folder)
    return Path(tarball.removesuffix(".tar.xz"))


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """Has the checkout's files as they are now, committed or not."""
    folder = tmp_path_factory.mktemp("repository")
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    git = ["git", "-c", "user.name=test", "-c", "user.email=", "-c", "commit.gpgSign=false"]
    for step in (["init"], ["add", "."], ["commit", "--message", "All files"]):
        run(*git, *step, cwd=folder)
    return folder


def test_the_release_generates_through_a_link_with_no_environment(release, model, tmp_path):
    link = tmp_path / "lockstep"
    link.symlink_to(release / "bin/lockstep")
    arguments = ["--model", model, "--tp", "2", "--device", "cpu", "--prompt", GREETING]
    assert run(link, "generate", *arguments, cwd=tmp_path, env={}) == GREETING_REPLY + "\n"


def test_the_release_serves_a_chat_with_no_other_program_in_reach(release, model, monkeypatch):
    monkeypatch.setenv("LOCKSTEP_BINARY", str(release / "bin/lockstep"))
    with http_group(model, dict.fromkeys(os.environ) | {"PATH": str(release)}, tp=2) as group:
        reply = post(group, CHAT, messages=[{"role": "user", "content": GREETING}])
    assert reply["choices"][0]["message"]["content"] == GREETING_REPLY


def test_the_release_carries_its_libraries_and_their_licences(release):
    found = dict(re.findall(r"(\S+) => (.*?)(?: \(0x|\n)", run("ldd", release / "bin/lockstep")))
    carried = {name for name, path in found.items() if path.startswith(str(release))}
    assert "libcurl.so.4" in carried
    assert [name for name in found.keys() - carried if not re.match(MACHINES_OWN, name)] == []
    licences = " ".join(path.name for path in (release / "share/lockstep/licences").iterdir())
    assert "libcurl" in licences and "libgrpc" in licences
    assert "XGrammar Contributors" in (release / "share/lockstep/licences/xgrammar").read_text()


def test_the_release_states_its_glibc(release):
    [minor] = re.findall(r"glibc 2\.(\d+) or later", (release / "README").read_text())
    if platform.libc_ver()[1] == DEBIAN_12_GLIBC:
        assert f"glibc 2.{minor} or later" in (ROOT / "README.md").read_text()


def test_the_release_has_the_public_protos_and_the_examples(release):
    share = release / "share/lockstep"
    assert sorted(os.listdir(share / "examples")) == sorted(os.listdir(ROOT / "tools/examples"))
    protos = [path.relative_to(share) for path in share.glob("proto/*")]
    assert Path("proto/inference.proto") in protos
    run(sys.executable, "-m", "grpc_tools.protoc", "-I.", "-o", os.devnull, *protos, cwd=share)


@pytest.mark.parametrize("source", ["wheel", "source distribution", "git"])
def test_the_client_installs_and_chats(source, repository, model, tmp_path):
    requirement = f"git+{repository.as_uri()}#subdirectory=tools/client"
    if source != "git":
        kind = "wheel" if source == "wheel" else "sdist"
        build = [sys.executable, "-m", "hatchling", "build", "-t", kind, "-d", tmp_path]
        run(*build, cwd=repository / "tools/client")
        [requirement] = tmp_path.iterdir()
    target = tmp_path / "installed"
    run(sys.executable, "-m", "pip", "install", *OFFLINE_PIP, "--target", target, requirement)

    version = lockstep("--version").stdout.split()[1]
    assert (target / f"lockstep_client-{version}.dist-info").is_dir()
    assert (target / "lockstep_client/py.typed").exists()
    alone = {"cwd": tmp_path, "env": {"PYTHONPATH": str(target)}}
    origin = "import lockstep_client; print(lockstep_client.__file__)"
    assert run(sys.executable, "-c", origin, **alone).startswith(str(target))
    with Group(model) as group:
        chat = [target / "bin/lockstep-chat", "--server", group.address]
        assert run(*chat, input=GREETING, **alone) == GREETING_REPLY + "\n"
