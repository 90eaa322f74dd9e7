load("//tools/bazel_rules:proto.bzl", "proto_c_library")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker/rpc:__pkg__",
])

exports_files(["inference.proto"])

proto_c_library(
    name = "inference",
    src = "inference.proto",
)
