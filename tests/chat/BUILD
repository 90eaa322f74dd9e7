# For language_test.py and random_test.py.
cc_binary(
    name = "jinja_driver",
    srcs = ["jinja_driver.c"],
    deps = [
        "//worker/base",
        "//worker/chat/jinja",
    ],
)
