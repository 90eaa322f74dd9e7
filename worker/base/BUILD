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

# All that .cu files may include, so that a change to another header spares them a slow compile.
filegroup(
    name = "device_headers",
    srcs = [
        "codes.h",
        "drafts.h",
        "dtype.h",
        "error.h",
        "format.h",
        "numbers.h",
        "tokens.h",
    ],
    visibility = ["//kernels:__pkg__"],
)

exports_files(
    [
        "error.h",
        "tokens.h",
    ],
    visibility = ["//worker/control:__pkg__"],
)
