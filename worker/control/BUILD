cc_library(
    name = "control",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/cli:__pkg__",
        "//worker/engine:__pkg__",
    ],
    deps = [
        "//proto:control",
        "//worker/base",
        "//worker/rpc",
        "//worker/step",
    ],
)
