cc_test(
    name = "kv_pool_test",
    srcs = ["kv_pool_test.c"],
    deps = [
        "//worker/base",
        "//worker/schedule",
        "@system//:cmocka",
    ],
)

cc_test(
    name = "scheduler_test",
    srcs = ["scheduler_test.c"],
    deps = [
        "//worker/base",
        "//worker/request",
        "//worker/schedule",
        "//worker/step",
        "@system//:cmocka",
    ],
)

cc_test(
    name = "sharing_test",
    srcs = ["sharing_test.c"],
    deps = [
        "//worker/base",
        "//worker/request",
        "//worker/schedule",
        "//worker/step",
        "@system//:cmocka",
    ],
)

cc_test(
    name = "simulation_test",
    srcs = ["simulation_test.c"] + glob([
        "toy_*",
        "traffic.*",
    ]),
    deps = [
        "//worker/base",
        "//worker/request",
        "//worker/schedule",
        "//worker/step",
        "@system//:cmocka",
    ],
)

cc_test(
    name = "step_test",
    srcs = ["step_test.c"],
    deps = [
        "//worker/base",
        "//worker/step",
        "@system//:cmocka",
    ],
)
