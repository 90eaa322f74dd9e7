load("//tools/bazel_rules:cuda.bzl", "cuda_objects", "if_cuda")

package(default_visibility = [
    "//collective:__pkg__",
    "//tests:__subpackages__",
    "//worker/cli:__pkg__",
    "//worker/rank:__pkg__",
])

cc_library(
    name = "kernels",
    srcs = glob([
        "cpu/*.c",
        "cpu/*.h",
    ]) + if_cuda(
        [
            "cuda/cublas.c",
            "cuda/device.c",
            "cuda/dispatch.c",
            ":cuda_objects",
        ],
        ["cuda/absent.c"],
    ),
    hdrs = glob(["*.h"]) + ["cuda/cuda.h"],
    linkstatic = True,
    deps = ["//worker/base"] + if_cuda(["@cuda//:cublas_lt"]),
)

cuda_objects(
    name = "cuda_objects",
    srcs = glob(["cuda/*.cu"]),
    hdrs = glob([
        "*.h",
        "cuda/*.cuh",
        "cuda/*.h",
    ]),
    tags = ["manual"],
    visibility = ["//visibility:private"],
    deps = ["//worker/base"],
)
