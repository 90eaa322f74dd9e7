cc_library(
    name = "vllm",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/cli:__pkg__",
    ],
    deps = [
        "//proto:inference",
        "//proto:vllm_engine",
        "//worker/api/grpc",
        "//worker/base",
        "//worker/rpc",
        "@system//:crypto",
        "@system//:jansson",
        "@system//:zip",
    ],
)
