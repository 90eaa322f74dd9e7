cc_library(
    name = "api",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/cli:__pkg__",
    ],
    deps = [
        "//worker/base",
        "//worker/engine",
        "//worker/request",
        "//worker/rpc",
        "//worker/text",
    ],
)
