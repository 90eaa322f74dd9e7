cc_library(
    name = "vllm",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/group:__pkg__",
    ],
    deps = [
        "//proto:inference",
        "//proto:vllm_engine",
        "//worker/api/grpc",
        "//worker/base",
        "//worker/engine",
        "//worker/rpc",
        "//worker/serve",
        "@system//:crypto",
        "@system//:jansson",
        "@system//:zip",
    ],
)
