cc_library(
    name = "hub",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = ["hub.h"],
    ),
    hdrs = ["hub.h"],
    visibility = [
        "//tests/hub:__pkg__",
        "//worker/cli:__pkg__",
        "//worker/group:__pkg__",
    ],
    deps = [
        "//worker/base",
        "//worker/model",
        "@system//:crypto",
        "@system//:curl",
    ],
)
