"""The local CUDA Toolkit as a repository. Without one, `@cuda//:enabled` never matches."""

_PRESENT = """
package(default_visibility = ["//visibility:public"])

config_setting(name = "off", define_values = {{"cuda": "off"}})

config_setting(name = "on", values = {{"crosstool_top": "@bazel_tools//tools/cpp:toolchain"}})

alias(name = "enabled", actual = select({{":off": ":never", "//conditions:default": ":on"}}))

config_setting(name = "never", define_values = {{"cuda": "never"}})

filegroup(name = "nvcc", srcs = ["bin/nvcc"])

cc_library(
    name = "headers",
    hdrs = glob(["include/*.h", "include/*.hpp", "include/crt/*", "include/nv/**"]),
    includes = ["include"],
)

cc_library(
    name = "runtime",
    srcs = ["lib64/libcudart_static.a"],
    linkopts = ["-ldl", "-lrt", "-lpthread", "-lstdc++"],
    deps = [":headers"],
)

cc_library(
    name = "cublas_lt",
    linkopts = ["-L{lib}", "-Wl,-rpath,{lib}", "-lcublasLt"],
    deps = [":runtime"],
)

cc_library(
    name = "nccl",
    linkopts = ["-L{lib}", "-Wl,-rpath,{lib}", "-lnccl"],
    deps = [":runtime"],
)
"""

_ABSENT = """
package(default_visibility = ["//visibility:public"])

config_setting(name = "enabled", define_values = {"cuda": "never"})

filegroup(name = "nvcc")

[cc_library(name = name) for name in ["runtime", "cublas_lt", "nccl"]]
"""

def _cuda_toolkit_impl(ctx):
    root = ctx.os.environ.get("CUDA_HOME", "/usr/local/cuda")
    if not ctx.path(root + "/bin/nvcc").exists:
        ctx.file("BUILD", _ABSENT)
        return
    for name in ["bin", "include", "lib64"]:
        ctx.symlink(root + "/" + name, name)
    ctx.file("BUILD", _PRESENT.format(lib = root + "/lib64"))

cuda_toolkit = repository_rule(_cuda_toolkit_impl, environ = ["CUDA_HOME"], local = True)
