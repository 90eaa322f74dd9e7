cc_test(
    name = "load_log_test",
    srcs = ["load_log_test.c"],
    deps = [
        "//worker/base",
        "//worker/engine",
        "@system//:cmocka",
    ],
)
