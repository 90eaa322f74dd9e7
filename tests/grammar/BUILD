# For the Python tests here.
cc_binary(
    name = "grammar_driver",
    srcs = ["grammar_driver.c"],
    deps = [
        "//worker/base",
        "//worker/chat/calls",
        "//worker/grammar",
        "//worker/text",
    ],
)

cc_test(
    name = "compiler_test",
    size = "small",
    srcs = ["compiler_test.c"],
    deps = [
        "//tests/text:fixture",
        "//worker/grammar",
        "@system//:cmocka",
    ],
)
