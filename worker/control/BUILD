# A digest of the files that say what ranks send each other, plans above all, as raw bytes.
genrule(
    name = "wire_digest",
    srcs = [
        "exchange.c",
        "placement.h",
        "//proto:control.proto",
        "//worker/base:error.h",
        "//worker/base:tokens.h",
        "//worker/step:step.h",
    ],
    outs = ["wire_digest.h"],
    cmd = """printf '#define WIRE_DIGEST "%.12s"\\n' "$$(cat $(SRCS) | sha256sum)" > $@""",
)

cc_library(
    name = "control",
    srcs = glob(["*.c"]),
    hdrs = glob(["*.h"]) + [":wire_digest"],
    visibility = [
        "//tests:__subpackages__",
        "//worker/cli:__pkg__",
        "//worker/engine:__pkg__",
        "//worker/group:__pkg__",
    ],
    deps = [
        "//proto:control",
        "//worker/base",
        "//worker/rpc",
        "//worker/step",
    ],
)
