"""The local CUDA Toolkit as a repository. Without a usable one the build is CPU-only."""

_OLDEST_CUDA = 12030  # 12.3, the first whose graphs capture dependent launches.
_OLDEST_NCCL = 21900  # 2.19, the first with ncclMemAlloc.

# `enabled` is for select(): with a toolkit it holds on every supported host, without one on none.
_PRESENT = """
package(default_visibility = ["//visibility:public"])

config_setting(name = "enabled", constraint_values = ["@platforms//os:linux"])

filegroup(name = "nvcc", srcs = ["bin/nvcc"])

cc_library(
    name = "headers",
    hdrs = glob(["include/*.h", "include/*.hpp", "include/crt/*", "include/nv/**"]),
    includes = ["include"],
)

cc_library(
    name = "nvtx",
    hdrs = glob(["include/nvtx3/**"], allow_empty = True),
    includes = ["include"],
    linkopts = ["-ldl"],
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

config_setting(name = "enabled", constraint_values = ["@platforms//os:none"])

filegroup(name = "nvcc")

[cc_library(name = name) for name in ["nvtx", "runtime", "cublas_lt", "nccl"]]
"""

def _find_root(ctx):
    if ctx.os.environ.get("CUDA_HOME"):
        return ctx.os.environ["CUDA_HOME"]
    if ctx.path("/usr/local/cuda/bin/nvcc").exists:
        return "/usr/local/cuda"
    nvcc = ctx.which("nvcc")
    return str(nvcc.realpath.dirname.dirname) if nvcc else None

def _version(ctx, header, macro):
    for line in ctx.read(header).splitlines():
        if line.startswith("#define " + macro):
            return int(line.removeprefix("#define " + macro).strip())
    return 0

def _flaw(ctx, root):
    """What keeps the toolkit in `root` from being used, or None."""
    for part in ["bin/nvcc", "include/cuda_runtime_api.h"]:
        if not ctx.path(root + "/" + part).exists:
            return "has no %s; set CUDA_HOME to a whole toolkit" % part
    if _version(ctx, root + "/include/cuda_runtime_api.h", "CUDART_VERSION") < _OLDEST_CUDA:
        return "is older than 12.3; set CUDA_HOME to a newer one"
    for part in ["include/cublasLt.h", "lib64/libcudart_static.a"]:
        if not ctx.path(root + "/" + part).exists:
            return "has no %s; set CUDA_HOME to a whole toolkit" % part

    # NVIDIA's packages put NCCL where the compiler and the linker look by themselves.
    for prefix in [root, "/usr/local", "/usr"]:
        header = prefix + "/include/nccl.h"
        if ctx.path(header).exists:
            is_old = _version(ctx, header, "NCCL_VERSION_CODE") < _OLDEST_NCCL
            return "has an NCCL older than 2.19 (%s); install a newer one" % header if is_old else None
    return "has no NCCL; install libnccl-dev"

def _cuda_toolkit_impl(ctx):
    root = None if ctx.os.environ.get("LOCKSTEP_CUDA") == "off" else _find_root(ctx)
    flaw = root and _flaw(ctx, root)
    if flaw:
        # buildifier: disable=print
        print("\nWARNING: building for the CPU only. The CUDA Toolkit in %s %s, then run `tools/bazelw shutdown`." % (root, flaw))
    if flaw or not root:
        ctx.file("BUILD", _ABSENT)
        return
    for name in ["bin", "include", "lib64"]:
        ctx.symlink(root + "/" + name, name)
    ctx.file("BUILD", _PRESENT.format(lib = root + "/lib64"))

cuda_toolkit = repository_rule(
    _cuda_toolkit_impl,
    environ = ["CUDA_HOME", "LOCKSTEP_CUDA"],
    local = True,
)
