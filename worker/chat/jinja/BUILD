cc_library(
    name = "jinja",
    srcs = glob(
        [
            "**/*.c",
            "**/*.h",
        ],
        exclude = ["jinja.h"],
    ),
    hdrs = ["jinja.h"],
    visibility = [
        "//tests:__subpackages__",
        "//worker/chat:__pkg__",
    ],
    deps = [
        "//worker/base",
        "@system//:jansson",
        "@system//:utf8proc",
    ],
)
