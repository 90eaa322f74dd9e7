"""The distribution's libraries as Bazel targets, found with pkg-config."""

_RUNTIME = ["-ldl", "-lrt", "-lm", "-lpthread", "-lstdc++"]

# The shared libcurl loads these too. A second, static copy would take over some of its calls.
_ALWAYS_SHARED = _RUNTIME + ["-lssl", "-lcrypto", "-lz"]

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

def _prefer_archive(ctx, flag):
    """Turns -lNAME into -l:libNAME.a where that file exists."""
    archive = "lib%s.a" % flag.removeprefix("-l")
    if flag in _ALWAYS_SHARED:
        return flag
    found = ctx.execute(["gcc", "-print-file-name=" + archive]).stdout.startswith("/")
    return "-l:" + archive if found else flag

def _static_flags(ctx, package):
    shared = _pkg_config(ctx, "--libs-only-l", package)
    if _prefer_archive(ctx, shared[0]) == shared[0]:
        return shared
    needed = depset(_pkg_config(ctx, "--static", "--libs-only-l", package) + _RUNTIME).to_list()
    return ["-Wl,--start-group"] + [_prefer_archive(ctx, flag) for flag in needed] + ["-Wl,--end-group"]

def _defines(ctx, package):
    if package != "grpc":
        return []

    # Before 1.45, plain-text channels and ports had functions of their own instead of credentials.
    headers = _pkg_config(ctx, "--variable=includedir", package)[0] + "/grpc"
    lacking = ctx.execute(["grep", "-rq", "grpc_insecure_credentials_create", headers]).return_code
    return ["GRPC_LEGACY_INSECURE"] if lacking else []

def _target(ctx, name, package, linkopts):
    return _TARGET.format(name = repr(name), defines = _defines(ctx, package), linkopts = linkopts)

def _system_libraries_impl(ctx):
    targets = []
    for name, package in ctx.attr.static.items():
        targets.append(_target(ctx, name, package, _static_flags(ctx, package)))
    for name, package in ctx.attr.shared.items():
        targets.append(_target(ctx, name, package, _pkg_config(ctx, "--libs", package)))
    ctx.file("BUILD", "".join(targets))

system_libraries = repository_rule(
    _system_libraries_impl,
    doc = "Both attributes map a target's name to a pkg-config package.",
    attrs = {
        "shared": attr.string_dict(),
        "static": attr.string_dict(doc = "Linked statically where the distribution has archives."),
    },
    local = True,
)
