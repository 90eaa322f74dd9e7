load("//tools/build:cuda.bzl", "cuda_objects", "if_cuda")

package(default_visibility = [
    "//collective:__pkg__",
    "//tests:__subpackages__",
    "//worker/cli:__pkg__",
    "//worker/group:__pkg__",
    "//worker/rank:__pkg__",
])

cc_library(
    name = "kernels",
    srcs = glob([
        "*.c",
        "cpu/*.c",
        "formats/*.c",
    ]) + if_cuda(
        glob(
            ["cuda/**/*.c"],
            exclude = ["cuda/absent.c"],
        ) + [":cuda_objects"],
        ["cuda/absent.c"],
    ),
    hdrs = glob(["**/*.h"]),
    linkstatic = True,
    deps = ["//worker/base"] + if_cuda(["@cuda//:cublas_lt"]),
)

filegroup(
    name = "cuda_headers",
    srcs = glob([
        "*.h",
        "cuda/**/*.cuh",
        "cuda/**/*.h",
        "formats/*.h",
    ]) + ["//worker/base:device_headers"],
)

cuda_objects(
    name = "cuda_objects",
    srcs = glob(["cuda/**/*.cu"]),
    hdrs = [":cuda_headers"],
    tags = ["manual"],
    visibility = ["//visibility:private"],
)
