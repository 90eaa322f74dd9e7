PUBLIC_HEADERS = [
    "adapter.h",
    "adapter_config.h",
    "checkpoint.h",
    "config.h",
    "draft_config.h",
    "fingerprint.h",
    "generation.h",
    "layout.h",
    "quantization.h",
    "settings.h",
    "shard.h",
    "successor.h",
    "weight.h",
]

cc_library(
    name = "model",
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
        "//worker/group:__pkg__",
        "//worker/hub:__pkg__",
        "//worker/rank:__pkg__",
        "//worker/serve:__pkg__",
    ],
    deps = [
        "//worker/base",
        "@system//:jansson",
        "@system//:pcre2",
    ],
)
