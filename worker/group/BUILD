cc_library(
    name = "group",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = [
        "//worker/cli:__pkg__",
    ],
    deps = [
        "//collective",
        "//kernels",
        "//worker/api/grpc",
        "//worker/api/monitor",
        "//worker/api/vllm",
        "//worker/base",
        "//worker/control",
        "//worker/engine",
        "//worker/hub",
        "//worker/model",
        "//worker/options",
        "//worker/serve",
        "//worker/step",
    ],
)
