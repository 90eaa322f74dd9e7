cc_binary(
    name = "lockstep",
    srcs = ["tools/older_glibc.c"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        "//worker/base",
        "//worker/cli",
    ],
)
