"""What the commands share: their options for a group, and how they speak and fail."""

import argparse
import difflib
import re
import signal
import sys
from collections.abc import Callable
from typing import NoReturn

from lockstep_client.errors import LockstepError, TemplateError

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STOP_SIGNALS = (signal.SIGTERM, signal.SIGHUP)
# Control characters but tab and newline, and those that reverse the direction of what follows.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """Text from a model, a template or a server, which must not be able to drive the terminal."""
    return _UNSAFE.sub("\N{REPLACEMENT CHARACTER}", text.replace("\r", ""))


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class Command(argparse.ArgumentParser):
    """Has --model and --tp. What follows `--` is kept for `lockstep serve`, as `serve`."""

    def __init__(self, name: str, description: str, example: str) -> None:
        super().__init__(
            prog=name,
            usage="%(prog)s [OPTIONS] [-- OPTIONS OF lockstep serve]",
            description=f"{description}\n\nexample: {name} {example}",
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        self.add_argument(
            "--model",
            metavar="M",
            help=f"a checkpoint folder, or a hub name (default: {DEFAULT_MODEL})",
        )
        self.add_argument("--tp", metavar="N", help="ranks, one GPU each (default: 1)")

    def error(self, message: str) -> NoReturn:
        self._fail(2, message)

    def _fail(self, status: int, reason: object) -> NoReturn:
        say(f"{self.prog}: {' '.join(str(reason).split())}")
        sys.exit(status)

    def _read_options(self) -> argparse.Namespace:
        arguments = sys.argv[1:]
        end = arguments.index("--") if "--" in arguments else len(arguments)
        options, unknown = self.parse_known_args(arguments[:end])
        if unknown:
            typed = unknown[0].partition("=")[0]
            near = difflib.get_close_matches(typed, self._option_string_actions, n=1, cutoff=0.75)
            hint = "see --help. Options of `lockstep serve` go after --"
            self.error(
                f"'{typed}' is not an option; {f'did you mean {near[0]}?' if near else hint}"
            )
        options.serve = arguments[end + 1 :]
        return options

    def run(self, work: Callable[[argparse.Namespace], None]) -> None:
        """Exits as `lockstep` does: with 2 for bad options or files, 1 for other failures."""
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: sys.exit(0))
        try:
            work(self._read_options())
        except KeyboardInterrupt:
            sys.exit(128 + signal.SIGINT)
        except (TemplateError, ValueError, FileNotFoundError) as error:
            self._fail(2, error)
        except (LockstepError, OSError) as error:
            self._fail(1, error)
