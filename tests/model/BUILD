cc_library(
    name = "folder",
    testonly = True,
    srcs = ["folder.c"],
    hdrs = ["folder.h"],
    deps = [
        "//worker/base",
        "@system//:cmocka",
    ],
)

[
    cc_test(
        name = source.removesuffix(".c"),
        srcs = [source],
        deps = [
            ":folder",
            "//worker/base",
            "//worker/model",
            "@system//:cmocka",
        ],
    )
    for source in glob(["*_test.c"])
]
