package(default_testonly = True)

cc_library(
    name = "fuzzer",
    srcs = ["fuzzer.c"],
    hdrs = ["fuzzer.h"],
    deps = ["//worker/base"],
)

cc_library(
    name = "json_mutator",
    srcs = ["json_mutator.c"],
    deps = [":fuzzer"],
    alwayslink = True,
)

TARGETS = {
    "calls": ["//tests/chat/calls:transcript"],
    "config": [
        ":json_mutator",
        "//worker/model",
    ],
    "http": [
        ":json_mutator",
        "//worker/api/http:routes",
        "//worker/api/openai",
        "//worker/chat",
        "//worker/text",
    ],
    "request": [
        "//worker/api/grpc",
        "//worker/api/vllm",
        "//worker/rpc",
        "//worker/serve",
        "//worker/text",
    ],
    "safetensors": [
        ":json_mutator",
        "//worker/model",
    ],
    "schema": [
        ":json_mutator",
        "//worker/grammar",
        "//worker/text",
    ],
    "template": [
        "//worker/chat",
        "//worker/chat/jinja",
    ],
    "tokenizer": [
        ":json_mutator",
        "//worker/text",
    ],
}

# Every build compiles the targets, but only tools/fuzz has a libFuzzer to link them with.
[
    cc_library(
        name = name + "_target",
        srcs = [name + "_target.c"],
        deps = [":fuzzer"] + deps,
        alwayslink = True,
    )
    for name, deps in TARGETS.items()
]

[
    cc_binary(
        name = name,
        linkopts = ["-fsanitize=fuzzer"],
        tags = ["manual"],
        deps = [name + "_target"],
    )
    for name in TARGETS
]
