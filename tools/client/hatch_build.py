"""Compiles the repository's .proto files into the package, so that it needs no copy of them."""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PROTOS = ["proto/inference.proto", "proto/vllm_engine.proto"]
DESCRIPTORS = "lockstep_client/api.desc"


class DescriptorHook(BuildHookInterface):  # type: ignore[misc]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        if Path(self.root, DESCRIPTORS).exists():
            return  # This is a source distribution, which was given them when it was made.
        output = Path(self.scratch.name, "api.desc")
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=.", "--include_imports"]
        repository = Path(self.root).parents[1]
        subprocess.run(
            [*protoc, f"--descriptor_set_out={output}", *PROTOS], cwd=repository, check=True
        )
        build_data["force_include"][str(output)] = DESCRIPTORS

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
