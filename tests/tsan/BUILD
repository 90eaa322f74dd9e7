# --config=tsan links this into every program.
cc_library(
    name = "tsan",
    srcs = ["grpc_order.c"],
    linkopts = [
        "-Wl,--wrap=" + function
        for function in [
            "grpc_call_start_batch",
            "grpc_completion_queue_next",
            "grpc_server_request_call",
            "grpc_server_shutdown_and_notify",
        ]
    ],
    visibility = ["//visibility:public"],
)

cc_test(
    name = "alarm_test",
    srcs = ["alarm_test.c"],
    deps = [
        "//worker/base",
        "@system//:cmocka",
    ],
)
