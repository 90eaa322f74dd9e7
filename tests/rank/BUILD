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
]]
