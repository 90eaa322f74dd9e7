workspace(name = "lockstep")

load("//tools/build:cuda_toolkit.bzl", "cuda_toolkit")
load("//tools/build:system_libraries.bzl", "system_libraries")
load("//tools/build:xgrammar.bzl", "xgrammar")

cuda_toolkit(name = "cuda")

xgrammar(name = "xgrammar")

# Target name: pkg-config package.
system_libraries(
    name = "system",
    shared = {
        "cmocka": "cmocka",
        "crypto": "libcrypto",
        "curl": "libcurl",
        "z": "zlib",
    },
    static = {
        "event": "libevent_openssl",
        "grpc": "grpc",
        "jansson": "jansson",
        "pcre2": "libpcre2-8",
        "protobuf_c": "libprotobuf-c",
        "utf8proc": "libutf8proc",
        "zip": "libzip",
    },
)
