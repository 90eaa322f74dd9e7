"""Writes FOLDER/compile_commands.json from Bazel's actions, for clang-tidy and editors.

usage: compile_commands.py FOLDER [FILE.c...]

Covers the named files, or all, and prints those that Bazel compiles on this machine.
"""

import json
import subprocess
import sys
from itertools import pairwise
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# The default build comes last: its flags win, and it is the one left set up.
CONFIGURATIONS: list[list[str]] = [["--config=cpu"], []]
INCLUDE_FLAGS = ("-iquote", "-isystem")
LANGUAGE_FLAG_PREFIXES = ("-D", "-U", "-std=", "-m")


def bazel(command: str, *arguments: str) -> str:
    quiet = ["--ui_event_filters=-info,-warning", "--noshow_progress"]
    result = subprocess.run(
        ["tools/bazelw", command, *quiet, *arguments], cwd=ROOT, stdout=subprocess.PIPE, text=True
    )
    if result.returncode:
        sys.exit(f"bazel {command} failed")
    return result.stdout


def package_pattern(source: str) -> str:
    package = next(folder for folder in Path(source).parents if (ROOT / folder / "BUILD").exists())
    return f"//{'/'.join(package.parts)}:all"


def clang_flags(gcc_arguments: list[str], execution_root: Path) -> list[str]:
    """Keeps what decides the meaning of the code, with paths that outlast the next build."""
    flags = []
    for flag, following in pairwise(gcc_arguments):
        if flag in INCLUDE_FLAGS and following != ".":
            flags += [flag, str((execution_root / following).resolve())]
        elif flag.startswith(LANGUAGE_FLAG_PREFIXES):
            flags.append(flag)
    return ["-iquote", ".", *flags]


def flags_by_source(patterns: list[str], configuration: list[str]) -> dict[str, list[str]]:
    options = [*configuration, "--experimental_convenience_symlinks=ignore"]
    headers_only = "--output_groups=compilation_prerequisites_INTERNAL_"
    bazel("build", *options, headers_only, "--show_result=0", *patterns)
    execution_root = Path(bazel("info", *options, "execution_root").strip())
    query = f"mnemonic(CppCompile,({')+('.join(patterns)}))"
    graph = json.loads(bazel("aquery", *options, "--output=jsonproto", query) or "{}")
    commands = (action["arguments"] for action in graph.get("actions", []))
    return {
        command[command.index("-c") + 1]: clang_flags(command, execution_root)
        for command in commands
    }


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    folder, sources = Path(sys.argv[1]), sys.argv[2:]
    patterns = sorted({package_pattern(source) for source in sources}) or ["//..."]
    flags: dict[str, list[str]] = {}
    for configuration in CONFIGURATIONS:
        flags |= flags_by_source(patterns, configuration)

    entries = [
        {"directory": str(ROOT), "file": source, "arguments": ["cc", *flags[source], "-c", source]}
        for source in flags
    ]
    (folder / "compile_commands.json").write_text(json.dumps(entries, indent=1))
    for source in sources:
        if source in flags:
            print(source)
        else:
            print(f"{source} is left out: Bazel does not compile it here", file=sys.stderr)


if __name__ == "__main__":
    main()
