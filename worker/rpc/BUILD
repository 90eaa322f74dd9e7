cc_library(
    name = "rpc",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/api:__pkg__",
        "//worker/cli:__pkg__",
        "//worker/control:__pkg__",
    ],
    deps = [
        "//proto:control",
        "//proto:inference",
        "//worker/base",
        "@system//:crypto",
        "@system//:grpc",
    ],
)
