cc_binary(
    name = "lockstep",
    srcs = ["tools/packaging/older_glibc.c"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//worker/base",
        "//worker/cli",
    ],
)
