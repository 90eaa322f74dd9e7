[
    cc_test(
        name = source.removesuffix(".c"),
        srcs = [source],
        linkopts = ["-Wl,--wrap=protobuf_c_message_pack"] if source == "orders_test.c" else [],
        deps = [
            "//worker/base",
            "//worker/control",
            "@system//:cmocka",
        ],
    )
    for source in glob(["*_test.c"])
]
