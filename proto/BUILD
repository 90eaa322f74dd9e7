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

proto_c_library(
    name = "control",
    src = "control.proto",
)

# For clients that build their message classes at run time, as the tests do.
genrule(
    name = "inference_descriptor",
    srcs = ["inference.proto"],
    outs = ["inference.desc"],
    cmd = "protoc-c --descriptor_set_out=$@ $<",
)
