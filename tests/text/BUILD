cc_library(
    name = "fixture",
    testonly = True,
    srcs = ["fixture.c"],
    hdrs = ["fixture.h"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//worker/base",
        "//worker/text",
        "@system//:cmocka",
    ],
)

[
    cc_test(
        name = name,
        size = "small",
        srcs = [name + ".c"],
        deps = [":fixture"],
    )
    for name in [
        "detokenizer_test",
        "stop_filter_test",
        "tokenizer_test",
    ]
]

# For library_test.py.
cc_binary(
    name = "tokenizer_driver",
    srcs = ["tokenizer_driver.c"],
    deps = [
        "//worker/base",
        "//worker/text",
    ],
)
