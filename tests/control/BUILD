[
    cc_test(
        name = source.removesuffix(".c"),
        srcs = [source],
        deps = [
            "//worker/base",
            "//worker/control",
            "@system//:cmocka",
        ],
    )
    for source in glob(["*_test.c"])
]
