cc_library(
    name = "rpc",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/api:__subpackages__",
        "//worker/control:__pkg__",
        "//worker/http:__pkg__",
        "//worker/options:__pkg__",
    ],
    deps = [
        "//worker/base",
        "@system//:crypto",
        "@system//:grpc",
        "@system//:protobuf_c",
        "@system//:z",
    ],
)
