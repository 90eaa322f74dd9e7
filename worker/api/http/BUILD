cc_library(
    name = "routes",
    srcs = ["routes.c"],
    hdrs = ["routes.h"],
    visibility = [
        "//tests:__subpackages__",
        "//worker/cli:__pkg__",
    ],
    deps = [
        "//worker/api/anthropic",
        "//worker/api/openai",
        "//worker/api/responses",
        "//worker/base",
    ],
)

cc_library(
    name = "http",
    srcs = ["port.c"],
    hdrs = ["port.h"],
    visibility = ["//worker/cli:__pkg__"],
    deps = [
        ":routes",
        "//worker/api/monitor",
        "//worker/api/openai",
        "//worker/base",
        "//worker/http",
        "//worker/rpc",
        "//worker/serve",
        "@system//:crypto",
        "@system//:event",
    ],
)
