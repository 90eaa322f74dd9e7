cc_binary(
    name = "lockstep",
    visibility = ["//tests:__subpackages__"],
    deps = ["//worker/cli"],
)
