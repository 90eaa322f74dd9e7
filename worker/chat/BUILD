load("//tools/build:layering.bzl", "never_links")

cc_library(
    name = "chat",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["template.h"],
    ),
    hdrs = ["template.h"],
    visibility = [
        "//tests:__subpackages__",
        "//worker:__subpackages__",
    ],
    deps = [
        "//worker/base",
        "//worker/chat/jinja",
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
    library = ":chat",
)
