load("//tools/build:layering.bzl", "never_links")

PRIVATE_HEADERS = [
    "envelope.h",
    "errand.h",
    "shared_fields.h",
]

cc_library(
    name = "openai",
    srcs = glob(["*.c"]) + PRIVATE_HEADERS,
    hdrs = glob(
        ["*.h"],
        exclude = PRIVATE_HEADERS,
    ),
    visibility = [
        "//tests:__subpackages__",
        "//worker/api:__subpackages__",
        "//worker/cli:__pkg__",
    ],
    deps = [
        "//worker/base",
        "//worker/chat",
        "//worker/chat/calls",
        "//worker/serve",
        "//worker/text",
        "@system//:jansson",
        "@system//:utf8proc",
    ],
)

never_links(
    name = "knows_no_transport",
    forbidden = [
        "@system//:event",
        "@system//:grpc",
    ],
    library = ":openai",
)
