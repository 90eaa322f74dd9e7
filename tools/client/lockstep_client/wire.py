"""gRPC calls, with message classes made from the descriptors that the package was built with.

Unlike generated modules, descriptors work with any release of protobuf, and in a pool of their own
they cannot clash with stubs that the application has made from the same files.
"""

import contextlib
import dataclasses
import functools
import os
import re
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any, TypeVar

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

from lockstep_client.errors import CallError

INFERENCE = "lockstep.v1.Inference"
VLLM_ENGINE = "vllm.grpc.engine.VllmEngine"

MAX_REPLY_BYTES = 64 << 20
# A server that has vanished is noticed after one of these has gone unanswered.
PING_PERIOD_MS = 60_000

Record = TypeVar("Record")


@functools.cache
def _pool() -> Any:
    pool = descriptor_pool.DescriptorPool()
    data = resources.files("lockstep_client").joinpath("api.desc").read_bytes()
    for file in descriptor_pb2.FileDescriptorSet.FromString(data).file:
        pool.Add(file)
    return pool


def field_names(message_name: str) -> set[str]:
    return set(_pool().FindMessageTypeByName(message_name).fields_by_name)


def enum_name(message: Any, field: str) -> str:
    values = message.DESCRIPTOR.fields_by_name[field].enum_type.values_by_number
    return str(values[getattr(message, field)].name)


def copy_fields(record_type: type[Record], message: Any) -> Record:
    """A dataclass, with the values of the message's fields of the same names."""
    fields = dataclasses.fields(record_type)  # type: ignore[arg-type]
    return record_type(**{field.name: getattr(message, field.name) for field in fields})


@contextlib.contextmanager
def translating_errors() -> Iterator[None]:
    try:
        yield
    except grpc.RpcError as error:
        raise CallError(error.code().name, error.details() or "") from None


def _credentials(tls: bool | str | os.PathLike[str]) -> Any:
    if isinstance(tls, bool):
        return grpc.ssl_channel_credentials() if tls else None
    certificates = Path(tls).read_bytes()
    if b"-----BEGIN CERTIFICATE-----" not in certificates:
        raise ValueError(f"{tls} holds no PEM certificate")
    return grpc.ssl_channel_credentials(certificates)


class Connection:
    """`library` is grpc or grpc.aio. With the second, `close` and `call` return awaitables."""

    def __init__(
        self,
        library: Any,
        address: str,
        api_key: str | None,
        tls: bool | str | os.PathLike[str],
        timeout_s: float | None,
    ) -> None:
        if not re.fullmatch(r"[^/\s]+:\d+", address):
            raise ValueError(f"{address!r} is not HOST:PORT")
        key = (os.environ.get("LOCKSTEP_API_KEY", "") if api_key is None else api_key).strip()
        if not (key.isascii() and key.isprintable()):
            raise ValueError("an API key is printable ASCII")
        self._library, self._address, self._credentials = library, address, _credentials(tls)
        self._metadata = [("authorization", f"Bearer {key}")] if key else []
        self._timeout_s = timeout_s
        # A channel of asyncio's belongs to the loop that it is made in, which may not run yet.
        self._opened = self._open() if library is grpc else None

    def _open(self) -> Any:
        options = [
            ("grpc.enable_http_proxy", 0),
            ("grpc.max_receive_message_length", MAX_REPLY_BYTES),
            ("grpc.keepalive_time_ms", PING_PERIOD_MS),
            ("grpc.http2.max_pings_without_data", 0),
        ]
        if self._credentials:
            return self._library.secure_channel(self._address, self._credentials, options)
        return self._library.insecure_channel(self._address, options)

    @property
    def _channel(self) -> Any:
        self._opened = self._opened or self._open()
        return self._opened

    def close(self) -> Any:
        return self._channel.close()

    def call(self, service: str, name: str, **fields: Any) -> Any:
        """The reply, or if the method streams, a call to iterate under `translating_errors`."""
        method = _pool().FindServiceByName(service).methods_by_name[name]
        request = message_factory.GetMessageClass(method.input_type)(**fields)
        parse = message_factory.GetMessageClass(method.output_type).FromString
        bind = self._channel.unary_stream if method.server_streaming else self._channel.unary_unary
        send = bind(f"/{service}/{name}", response_deserializer=parse)
        with translating_errors():
            return send(
                request.SerializeToString(), timeout=self._timeout_s, metadata=self._metadata
            )
