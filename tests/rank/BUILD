[cc_test(
    name = name,
    srcs = [name + ".c"],
    deps = [
        "//collective",
        "//kernels",
        "//worker/model",
        "//worker/rank",
        "@system//:cmocka",
    ],
) for name in [
    "footprint_test",
    "penalty_feed_test",
    "watchdog_test",
]]

# For interop/speculators_test.py.
cc_binary(
    name = "draft_driver",
    srcs = ["draft_driver.c"],
    deps = [
        "//collective",
        "//kernels",
        "//worker/model",
        "//worker/rank",
        "//worker/schedule",
    ],
)
