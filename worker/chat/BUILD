cc_library(
    name = "chat",
    hdrs = ["template.h"],
    visibility = [
        "//tests:__subpackages__",
        "//worker:__subpackages__",
    ],
    deps = [
        "//worker/base",
        "@system//:jansson",
    ],
)
