load("//tools/build:cuda.bzl", "if_cuda")

cc_library(
    name = "forked",
    testonly = True,
    srcs = ["forked.c"],
    hdrs = ["forked.h"],
    deps = [
        "//collective",
        "//kernels",
        "//worker/base",
        "@system//:cmocka",
    ],
)

[cc_test(
    name = name,
    srcs = [name + ".c"],
    deps = [":forked"],
) for name in [
    "policy_test",
    "proof_test",
]]

cc_test(
    name = "topology_test",
    srcs = ["topology_test.c"],
    linkopts = ["-Wl,--wrap=dlopen,--wrap=dlsym"],
    deps = [":forked"],
)

cc_test(
    name = "peer_test",
    srcs = ["peer_test.c"],
    tags = ["gpu"],
    target_compatible_with = if_cuda(
        [],
        ["@platforms//:incompatible"],
    ),
    deps = [":forked"],
)
