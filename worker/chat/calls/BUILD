load("//tools/build:layering.bzl", "never_links")

PUBLIC_HEADERS = [
    "parser.h",
    "syntax.h",
    "tags.h",
]

cc_library(
    name = "calls",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = PUBLIC_HEADERS,
    ),
    hdrs = PUBLIC_HEADERS,
    visibility = [
        "//tests:__subpackages__",
        "//worker:__subpackages__",
    ],
    deps = [
        "//worker/base",
        "//worker/text",
        "@system//:jansson",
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
    library = ":calls",
)
