cc_test(
    name = "footprint_test",
    srcs = ["footprint_test.c"],
    deps = [
        "//collective",
        "//kernels",
        "//worker/model",
        "//worker/rank",
        "@system//:cmocka",
    ],
)
