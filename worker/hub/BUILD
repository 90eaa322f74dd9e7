PUBLIC_HEADERS = [
    "hub.h",
    "sources.h",
]

cc_library(
    name = "hub",
    srcs = glob(
        [
            "*.c",
            "*.h",
        ],
        exclude = PUBLIC_HEADERS,
    ),
    hdrs = PUBLIC_HEADERS,
    visibility = [
        "//tests/hub:__pkg__",
        "//worker/cli:__pkg__",
        "//worker/group:__pkg__",
    ],
    deps = [
        "//worker/base",
        "//worker/model",
        "@system//:crypto",
        "@system//:curl",
    ],
)
