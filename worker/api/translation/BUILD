cc_library(
    name = "translation",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]),
    visibility = ["//worker/api:__subpackages__"],
    deps = [
        "//worker/api/openai",
        "//worker/base",
        "@system//:jansson",
    ],
)
