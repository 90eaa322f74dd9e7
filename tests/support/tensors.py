"""Safetensors files from and to fp32 arrays. numpy has no bf16, so that is done on the bits."""

import json
import struct

import numpy as np

STORED_AS = {"bfloat16": "BF16", "float16": "F16", "float32": "F32"}
NUMPY_TYPES = {
    "F16": "<f2",
    "F32": "<f4",
    "I32": "<u4",
    "I8": "u1",
    "U8": "u1",
    "F8_E4M3": "u1",
    "I64": "<i8",
    "BOOL": "?",
}


def round_to_bf16(array):
    bits = np.ascontiguousarray(array, np.float32).view(np.uint32)
    nearest_even = bits + 0x7FFF + ((bits >> 16) & 1)
    return (nearest_even & 0xFFFF0000).view(np.float32)


def _encode(array, stored):
    if stored == "BF16":
        return (round_to_bf16(array).view(np.uint32) >> 16).astype("<u2").tobytes()
    return array.astype(NUMPY_TYPES[stored]).tobytes()


def _decode(data, stored):
    if stored == "BF16":
        return (np.frombuffer(data, "<u2").astype(np.uint32) << 16).view(np.float32)
    return np.frombuffer(data, NUMPY_TYPES[stored]).astype(np.float32)


def save(path, tensors, dtype):
    save_each(path, {name: (STORED_AS[dtype], array) for name, array in tensors.items()})


def save_each(path, tensors):
    """Of (safetensors' dtype, array) pairs. An array of F8_E4M3 holds the codes."""
    header, body = {}, bytearray()
    for name, (stored, array) in tensors.items():
        start = len(body)
        body += _encode(array, stored)
        header[name] = {"dtype": stored, "shape": array.shape, "data_offsets": [start, len(body)]}
    text = json.dumps({"__metadata__": {"format": "pt"}, **header}).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)


def load(path):
    data = path.read_bytes()
    body_start = 8 + struct.unpack_from("<Q", data)[0]
    header, body = json.loads(data[8:body_start]), memoryview(data)[body_start:]
    header.pop("__metadata__", None)
    return {
        name: _decode(body[slice(*entry["data_offsets"])], entry["dtype"]).reshape(entry["shape"])
        for name, entry in header.items()
    }
