"""Compiling .cu files with nvcc, and targets that exist only in a build with CUDA."""

_NVCC_FLAGS = [
    "-std=c++20",
    "-O3",
    "-Xfatbin=-compress-all",
    "-Werror=all-warnings",
    "-Xcompiler=-fPIC,-Wall,-Wextra,-Werror,-Wno-missing-field-initializers",
    "-gencode=arch=compute_80,code=sm_80",
    "-gencode=arch=compute_90a,code=sm_90a",
    "-gencode=arch=compute_90,code=compute_90",  # PTX, for newer cards.
]

def if_cuda(present, absent = []):
    return select({"@cuda//:enabled": present, "//conditions:default": absent})

def _cuda_objects_impl(ctx):
    objects = []
    for source in ctx.files.srcs:
        output = ctx.actions.declare_file(source.basename + ".pic.o")
        objects.append(output)

        # nvcc finds its own parts relative to argv[0], so it must run by its real path.
        ctx.actions.run_shell(
            command = 'exec "$(readlink -f %s)" "$@"' % ctx.files._nvcc[0].path,
            arguments = _NVCC_FLAGS + ["-I.", "-c", source.path, "-o", output.path],
            inputs = [source] + ctx.files.hdrs + ctx.files._nvcc,
            outputs = [output],
            mnemonic = "Nvcc",
            progress_message = "Compiling %{input}",
            use_default_shell_env = True,
        )
    return [DefaultInfo(files = depset(objects))]

cuda_objects = rule(
    _cuda_objects_impl,
    doc = "One object file for each of `srcs`, to list among a cc_library's sources.",
    attrs = {
        "hdrs": attr.label_list(allow_files = True),
        "srcs": attr.label_list(allow_files = [".cu"]),
        "_nvcc": attr.label(default = "@cuda//:nvcc"),
    },
)
