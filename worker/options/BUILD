cc_library(
    name = "options",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//worker/cli:__pkg__",
        "//worker/group:__pkg__",
    ],
    deps = [
        "//worker/base",
        "//worker/rpc",
    ],
)
