cc_library(
    name = "transcript",
    testonly = True,
    srcs = ["transcript.c"],
    hdrs = ["transcript.h"],
    visibility = ["//tests/fuzz:__pkg__"],
    deps = ["//worker/chat/calls"],
)

[
    cc_test(
        name = name,
        size = "small",
        srcs = [name + ".c"],
        deps = [
            ":transcript",
            "//tests/text:fixture",
        ],
    )
    for name in [
        "parser_test",
        "syntax_test",
    ]
]
