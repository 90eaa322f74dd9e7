cc_library(
    name = "engine",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/api:__subpackages__",
        "//worker/group:__pkg__",
    ],
    deps = [
        "//worker/base",
        "//worker/control",
        "//worker/rank",
        "//worker/request",
        "//worker/schedule",
        "//worker/step",
    ],
)
