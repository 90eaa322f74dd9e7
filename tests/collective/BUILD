load("//tools/build:cuda.bzl", "cuda_objects", "if_cuda")

cuda_objects(
    name = "peer_probe",
    srcs = ["peer_probe.cu"],
    hdrs = [
        "peer_probe.h",
        "//kernels:cuda_headers",
    ],
    tags = ["manual"],
)

cc_test(
    name = "peer_test",
    srcs = [
        "peer_probe.h",
        "peer_test.c",
        ":peer_probe",
    ],
    tags = ["gpu"],
    target_compatible_with = if_cuda(
        [],
        ["@platforms//:incompatible"],
    ),
    deps = [
        "//collective",
        "//kernels",
        "//worker/base",
    ],
)
