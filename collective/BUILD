load("//tools/bazel_rules:cuda.bzl", "if_cuda")

cc_library(
    name = "collective",
    srcs = [
        "host.c",
        "verify.c",
    ] + if_cuda(
        ["nccl.c"],
        ["nccl_absent.c"],
    ),
    hdrs = ["collective.h"],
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
