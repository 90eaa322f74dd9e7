cc_library(
    name = "cli",
    srcs = glob([
        "*.c",
        "*.h",
    ]),
    visibility = ["//:__pkg__"],
    deps = [
        "//collective",
        "//kernels",
        "//worker/api",
        "//worker/base",
        "//worker/control",
        "//worker/engine",
        "//worker/model",
        "//worker/rank",
        "//worker/request",
        "//worker/rpc",
        "//worker/text",
    ],
    alwayslink = True,
)
