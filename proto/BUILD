load("//tools/build:proto.bzl", "proto_c_library", "proto_descriptor_library")

package(default_visibility = [
    "//tests:__subpackages__",
    "//worker/api:__subpackages__",
    "//worker/cli:__pkg__",
    "//worker/control:__pkg__",
])

exports_files([
    "control.proto",
    "inference.proto",
    "vllm_engine.proto",
])

[
    proto_c_library(
        name = name,
        src = name + ".proto",
    )
    for name in [
        "control",
        "health",
        "inference",
        "outline",
        "reflection",
        "vllm_engine",
    ]
]

genrule(
    name = "reflection_v1alpha",
    srcs = ["reflection.proto"],
    outs = ["reflection_v1alpha.proto"],
    cmd = "sed 's/^package grpc.reflection.v1;/package grpc.reflection.v1alpha;/' $< > $@",
)

# What reflection serves. The tests make their message classes from public.desc.
proto_descriptor_library(
    name = "public",
    srcs = [
        "health.proto",
        "inference.proto",
        "reflection.proto",
        "reflection_v1alpha.proto",
        "vllm_engine.proto",
    ],
)
