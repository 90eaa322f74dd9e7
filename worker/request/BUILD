cc_library(
    name = "request",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/engine:__pkg__",
        "//worker/grammar:__subpackages__",
        "//worker/schedule:__pkg__",
        "//worker/serve:__pkg__",
    ],
    deps = [
        "//worker/base",
    ],
)
