cc_test(
    name = "control_test",
    srcs = ["control_test.c"],
    deps = [
        "//worker/base",
        "//worker/control",
        "@system//:cmocka",
    ],
)
