# For language_test.py.
cc_binary(
    name = "jinja_driver",
    srcs = ["jinja_driver.c"],
    deps = [
        "//worker/base",
        "//worker/chat/jinja",
    ],
)

cc_test(
    name = "template_test",
    size = "small",
    srcs = ["template_test.c"],
    deps = [
        "//worker/base",
        "//worker/chat",
        "@system//:cmocka",
    ],
)
