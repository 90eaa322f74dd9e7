cc_library(
    name = "cli",
    srcs = glob([
        "**/*.c",
        "**/*.h",
    ]),
    visibility = ["//:__pkg__"],
    deps = [
        "//collective",
        "//kernels",
        "//proto:inference",
        "//worker/api/monitor",
        "//worker/base",
        "//worker/control",
        "//worker/group",
        "//worker/hub",
        "//worker/options",
        "//worker/rank",
        "//worker/serve",
        "//worker/text",
        "@system//:jansson",
    ],
    alwayslink = True,
)
