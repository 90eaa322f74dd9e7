cc_library(
    name = "monitor",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/api/http:__pkg__",
        "//worker/cli:__pkg__",
        "//worker/group:__pkg__",
    ],
    deps = [
        "//worker/base",
        "//worker/engine",
        "//worker/http",
        "//worker/serve",
        "@system//:event",
    ],
)
