load("//tools/build:cuda.bzl", "if_cuda")

cc_library(
    name = "twins",
    testonly = True,
    srcs = ["twins.c"],
    hdrs = ["twins.h"],
    deps = [
        "//kernels",
        "//worker/base",
        "@system//:cmocka",
    ],
)

[cc_test(
    name = name,
    srcs = [name + ".c"],
    tags = ["gpu"],
    target_compatible_with = if_cuda(
        [],
        ["@platforms//:incompatible"],
    ),
    deps = [":twins"],
) for name in [
    "attend_test",
    "elementwise_test",
    "project_test",
    "sample_test",
]]

cc_test(
    name = "host_memory_test",
    srcs = ["host_memory_test.c"],
    deps = [
        "//kernels",
        "//worker/base",
        "@system//:cmocka",
    ],
)
