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
    deps = [":twins"],
) for name in [
    "attend_test",
    "elementwise_test",
    "project_test",
    "sample_test",
]]
