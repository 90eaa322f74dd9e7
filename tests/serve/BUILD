cc_library(
    name = "harness",
    testonly = True,
    srcs = ["harness.c"],
    hdrs = ["harness.h"],
    deps = [
        "//tests/text:fixture",
        "//worker/base",
        "//worker/serve",
    ],
)

[
    cc_test(
        name = name,
        size = "small",
        srcs = [name + ".c"],
        deps = [":harness"],
    )
    for name in [
        "crowd_test",
        "generation_test",
        "intake_test",
    ]
]
