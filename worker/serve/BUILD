load("//tools/build:layering.bzl", "never_links")

PRIVATE_HEADERS = [
    "account.h",
    "choices.h",
    "completion.h",
]

cc_library(
    name = "serve",
    srcs = glob(["*.c"]) + PRIVATE_HEADERS,
    hdrs = glob(
        ["*.h"],
        exclude = PRIVATE_HEADERS,
    ),
    visibility = [
        "//tests:__subpackages__",
        "//worker/api:__subpackages__",
        "//worker/cli:__pkg__",
        "//worker/group:__pkg__",
    ],
    deps = [
        "//worker/base",
        "//worker/chat",
        "//worker/chat/calls",
        "//worker/grammar",
        "//worker/grammar:source",
        "//worker/model",
        "//worker/request",
        "//worker/text",
    ],
)

never_links(
    name = "knows_no_transport",
    forbidden = [
        "@system//:curl",
        "@system//:event",
        "@system//:grpc",
        "@system//:protobuf_c",
    ],
    library = ":serve",
)
