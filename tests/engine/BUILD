cc_test(
    name = "load_log_test",
    srcs = ["load_log_test.c"],
    deps = [
        "//worker/base",
        "//worker/engine",
        "@system//:cmocka",
    ],
)

cc_test(
    name = "masks_test",
    srcs = ["masks_test.c"],
    deps = [
        "//collective",
        "//kernels",
        "//worker/base",
        "//worker/control",
        "//worker/engine",
        "//worker/rank",
        "//worker/request",
        "@system//:cmocka",
    ],
)
