cc_library(
    name = "rank",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/cli:__pkg__",
        "//worker/engine:__pkg__",
    ],
    deps = [
        "//collective",
        "//kernels",
        "//worker/base",
        "//worker/model",
        "//worker/step",
    ],
)
