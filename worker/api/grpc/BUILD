cc_library(
    name = "grpc",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//tests:__subpackages__",
        "//worker/api/vllm:__pkg__",
        "//worker/group:__pkg__",
    ],
    deps = [
        "//proto:health",
        "//proto:inference",
        "//proto:outline",
        "//proto:public",
        "//proto:reflection",
        "//worker/base",
        "//worker/chat",
        "//worker/engine",
        "//worker/rpc",
        "//worker/serve",
    ],
)
