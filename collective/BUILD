load("//tools/build:cuda.bzl", "cuda_objects", "if_cuda")

WITH_CUDA = [
    "nccl.c",
    "nccl_path.h",
    "nccl_window.c",
    "peer.c",
    "peer_kernel.h",
]

WITHOUT_CUDA = ["absent.c"]

cc_library(
    name = "collective",
    srcs = glob(
        ["*.c"],
        exclude = WITH_CUDA + WITHOUT_CUDA,
    ) + if_cuda(
        WITH_CUDA + [":cuda_objects"],
        WITHOUT_CUDA,
    ),
    hdrs = glob(
        ["*.h"],
        exclude = WITH_CUDA,
    ),
    linkopts = ["-ldl"],
    linkstatic = True,
    visibility = [
        "//tests:__subpackages__",
        "//worker/cli:__pkg__",
        "//worker/group:__pkg__",
        "//worker/rank:__pkg__",
    ],
    deps = [
        "//kernels",
        "//worker/base",
    ] + if_cuda(["@cuda//:nccl"]),
)

cuda_objects(
    name = "cuda_objects",
    srcs = glob(["*.cu"]),
    hdrs = glob(["*.h"]) + ["//kernels:cuda_headers"],
    tags = ["manual"],
)
