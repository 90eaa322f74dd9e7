cc_library(
    name = "anthropic",
    srcs = glob(["*.c"]) + ["reply.h"],
    hdrs = ["anthropic.h"],
    visibility = [
        "//tests:__subpackages__",
        "//worker/api:__subpackages__",
        "//worker/cli:__pkg__",
    ],
    deps = [
        "//worker/api/openai",
        "//worker/api/translation",
        "//worker/base",
        "@system//:jansson",
    ],
)
