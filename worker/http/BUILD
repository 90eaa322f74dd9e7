cc_library(
    name = "http",
    srcs = glob(["*.c"]) + ["parts.h"],
    hdrs = ["server.h"],
    visibility = [
        "//tests:__subpackages__",
        "//worker/api:__subpackages__",
    ],
    deps = [
        "//worker/base",
        "//worker/rpc",
        "@system//:event",
    ],
)
