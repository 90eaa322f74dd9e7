cc_library(
    name = "base",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    implementation_deps = ["@cuda//:nvtx"],
    linkopts = [
        "-lm",
        "-lpthread",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "@system//:jansson",
        "@system//:utf8proc",
    ],
)
