cc_library(
    name = "schedule",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/engine:__pkg__",
    ],
    deps = [
        "//worker/base",
        "//worker/request",
        "//worker/step",
    ],
)
