RUNTIME_SOURCES = [
    "aliases.c",
    "aliases.h",
    "compiler.c",
    "matcher.c",
    "matcher.h",
]

# From a request to EBNF.
cc_library(
    name = "source",
    srcs = glob(
        [
            "**/*.c",
            "**/*.h",
        ],
        exclude = RUNTIME_SOURCES + [
            "compiler.h",
            "source.h",
            "xgrammar.h",
        ],
    ),
    hdrs = ["source.h"],
    visibility = [
        "//tests:__subpackages__",
        "//worker/api:__subpackages__",
        "//worker/cli:__pkg__",
        "//worker/serve:__pkg__",
    ],
    deps = [
        "//worker/base",
        "//worker/chat/calls",
        "@system//:jansson",
        "@system//:utf8proc",
    ],
)

# From EBNF to masks.
cc_library(
    name = "grammar",
    srcs = RUNTIME_SOURCES,
    hdrs = ["compiler.h"],
    visibility = [
        "//tests:__subpackages__",
        "//worker/serve:__pkg__",
    ],
    deps = [
        ":shim",
        ":source",
        "//worker/base",
        "//worker/chat/calls",
        "//worker/request",
        "//worker/text",
    ],
)

cc_library(
    name = "shim",
    srcs = ["xgrammar.cc"],
    hdrs = ["xgrammar.h"],
    copts = [
        "-std=c++17",
        "-fno-sanitize=vptr",  # Its run time is only linked into programs of C++.
    ],
    deps = ["@xgrammar"],
)
