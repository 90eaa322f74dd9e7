PUBLIC_HEADERS = [
    "detokenizer.h",
    "stop_filter.h",
    "tokenizer.h",
    "transcript.h",
]

cc_library(
    name = "text",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = PUBLIC_HEADERS,
    ),
    hdrs = PUBLIC_HEADERS,
    visibility = [
        "//tests:__subpackages__",
        "//worker/api/openai:__pkg__",
        "//worker/chat:__subpackages__",
        "//worker/cli:__pkg__",
        "//worker/grammar:__pkg__",
        "//worker/serve:__pkg__",
    ],
    deps = [
        "//worker/base",
        "@system//:jansson",
        "@system//:pcre2",
        "@system//:utf8proc",
    ],
)
