cc_library(
    name = "step",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/control:__pkg__",
        "//worker/engine:__pkg__",
        "//worker/group:__pkg__",
        "//worker/rank:__pkg__",
        "//worker/schedule:__pkg__",
    ],
    deps = [
        "//worker/base",
    ],
)

exports_files(
    ["step.h"],
    visibility = ["//worker/control:__pkg__"],
)
