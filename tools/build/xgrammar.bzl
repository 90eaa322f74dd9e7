"""The xgrammar that tools/setup has built, as a Bazel target."""

_BUILD = """
cc_library(
    name = "xgrammar",
    srcs = ["libxgrammar.a"],
    hdrs = glob(["include/**"]),
    includes = ["include"],
    linkopts = ["-lstdc++", "-lm", "-lpthread"],
    visibility = ["//visibility:public"],
)
"""

def _xgrammar_impl(ctx):
    cache = ctx.os.environ.get("XDG_CACHE_HOME") or ctx.os.environ["HOME"] + "/.cache"
    folder = ctx.path(cache + "/lockstep/xgrammar-0.2.9")
    if not folder.exists:
        fail("%s is missing. Run tools/setup to build it." % folder)
    for name in ["include", "libxgrammar.a"]:
        ctx.symlink(folder.get_child(name), name)
    ctx.file("BUILD", _BUILD)

xgrammar = repository_rule(_xgrammar_impl, environ = ["HOME", "XDG_CACHE_HOME"], local = True)
