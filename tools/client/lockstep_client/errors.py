"""What can go wrong. Mistakes in arguments are TypeError and ValueError, as usual."""


class LockstepError(Exception):
    pass


class TemplateError(LockstepError):
    """A chat template is missing or broken, or has refused the conversation."""


class CallError(LockstepError):
    """A call has failed. `code` is the name of its gRPC status, such as "UNAVAILABLE"."""

    def __init__(self, code: str, details: str) -> None:
        super().__init__(code, details)
        self.code, self.details = code, details

    def __str__(self) -> str:
        return f"{self.details} ({self.code})"
