cc_binary(
    name = "resolve",
    testonly = True,
    srcs = ["resolve.c"],
    deps = ["//worker/hub"],
)
