load("//tools/build:cuda.bzl", "cuda_objects", "if_cuda")

cc_library(
    name = "collective",
    srcs = [
        "host.c",
        "transport.c",
        "verify.c",
    ] + if_cuda(
        [
            "nccl.c",
            "nccl_log.c",
            "nccl_log.h",
            "peer.c",
            "peer_kernel.h",
            ":cuda_objects",
        ],
        ["absent.c"],
    ),
    hdrs = ["collective.h"],
    linkstatic = True,
    visibility = [
        "//tests:__subpackages__",
        "//worker/cli:__pkg__",
        "//worker/rank:__pkg__",
    ],
    deps = [
        "//kernels",
        "//worker/base",
    ] + if_cuda(["@cuda//:nccl"]),
)

cuda_objects(
    name = "cuda_objects",
    srcs = ["peer_kernel.cu"],
    hdrs = [
        "collective.h",
        "peer_kernel.h",
        "//kernels:cuda_headers",
    ],
    tags = ["manual"],
)
