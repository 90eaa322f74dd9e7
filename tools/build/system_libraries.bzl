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

def _is_legacy_grpc(ctx, package):
    """Before 1.45, plain-text channels and ports had functions of their own, not credentials."""
    if package != "grpc":
        return False
    headers = _pkg_config(ctx, "--variable=includedir", package)[0] + "/grpc"
    return ctx.execute(["grep", "-rq", "grpc_insecure_credentials_create", headers]).return_code != 0

def _link_flags(ctx, package, static):
    shared = _pkg_config(ctx, "--libs-only-l", package)
    if not static or _prefer_archive(ctx, shared[0]) == shared[0]:
        return shared
    needed = depset(_pkg_config(ctx, "--static", "--libs-only-l", package) + _RUNTIME).to_list()
    return ["-Wl,--start-group"] + [_prefer_archive(ctx, flag) for flag in needed] + ["-Wl,--end-group"]

def _system_libraries_impl(ctx):
    targets = []
    for name, package in (ctx.attr.static | ctx.attr.shared).items():
        # Such a gRPC's pkg-config file leaves out Abseil, so its archive does not link.
        legacy_grpc = _is_legacy_grpc(ctx, package)
        targets.append(_TARGET.format(
            name = repr(name),
            defines = ["GRPC_LEGACY_INSECURE"] if legacy_grpc else [],
            linkopts = _link_flags(ctx, package, name in ctx.attr.static and not legacy_grpc),
        ))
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
