"""protobuf-c code generation with the distribution's protoc-c."""

def proto_c_library(name, src, **kwargs):
    """Compiles `src` with its `string` fields built as `bytes`.

    The two are the same on the wire, but protobuf-c silently cuts a string at a NUL. Whoever reads
    such a field validates its UTF-8.

    Args:
      name: the cc_library's name.
      src: a .proto file with no imports.
      **kwargs: passed to the cc_library.
    """
    stem = src.removesuffix(".proto")
    native.genrule(
        name = name + "_sources",
        srcs = [src],
        outs = [stem + ".pb-c.c", stem + ".pb-c.h"],
        cmd = """
            scratch=$$(mktemp -d) && mkdir -p $$scratch/$$(dirname $<)
            sed -E 's/^( *(repeated )?)string /\\1bytes /' $< > $$scratch/$<
            protoc-c --proto_path=$$scratch --c_out=$(GENDIR) $$scratch/$<
            rm -r $$scratch
        """,
    )
    native.cc_library(
        name = name,
        srcs = [stem + ".pb-c.c"],
        hdrs = [stem + ".pb-c.h"],
        copts = ["-Wno-missing-braces"],  # Generated initialisers of oneofs lack them.
        deps = ["@system//:protobuf_c"],
        **kwargs
    )

def proto_descriptor_library(name, srcs):
    """Describes `srcs` as they are written, with their comments and their `string` fields.

    Args:
      name: makes NAME.desc, a FileDescriptorSet, and a cc_library whose NAME.desc.inc lists its
        bytes for a C initialiser.
      srcs: .proto files with no imports.
    """
    native.genrule(
        name = name + "_descriptors",
        srcs = srcs,
        outs = [name + ".desc", name + ".desc.inc"],
        cmd = """
            protoc-c --proto_path=$(GENDIR) --proto_path=. --include_source_info \
                --descriptor_set_out=$(location {name}.desc) $(SRCS)
            od -An -v -tu1 $(location {name}.desc) | sed -E 's/[0-9]+/&,/g' \
                > $(location {name}.desc.inc)
        """.format(name = name),
    )
    native.cc_library(name = name, textual_hdrs = [name + ".desc.inc"])
