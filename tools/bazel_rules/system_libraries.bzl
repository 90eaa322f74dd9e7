"""The distribution's libraries as Bazel targets, found with pkg-config."""

# Parts of the C and C++ run times, which stay shared.
_RUNTIME = ["-ldl", "-lrt", "-lm", "-lpthread", "-lstdc++"]

_TARGET = """
cc_library(
    name = {name},
    defines = {defines},
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
)
"""

def _pkg_config(ctx, *arguments):
    result = ctx.execute(["pkg-config"] + list(arguments))
    if result.return_code:
        fail("%s\nRun tools/setup to install what is missing." % result.stderr)
    return [word for word in result.stdout.strip().split(" ") if word]

def _static_flags(ctx, package):
    names = depset(_pkg_config(ctx, "--static", "--libs-only-l", package)).to_list()
    archives = ["-l:lib%s.a" % name[2:] for name in names if name not in _RUNTIME]
    return ["-Wl,--start-group"] + archives + ["-Wl,--end-group"] + _RUNTIME

def _target(name, linkopts, defines = []):
    return _TARGET.format(name = repr(name), defines = repr(defines), linkopts = repr(linkopts))

def _system_libraries_impl(ctx):
    targets = [_target(name, _static_flags(ctx, package)) for name, package in ctx.attr.static.items()]
    targets += [_target(name, _pkg_config(ctx, "--libs", package)) for name, package in ctx.attr.shared.items()]
    ctx.file("BUILD", "".join(targets))

system_libraries = repository_rule(
    _system_libraries_impl,
    attrs = {"shared": attr.string_dict(), "static": attr.string_dict()},
    local = True,
)
