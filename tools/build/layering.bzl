"""A check of what a library depends on through others, which visibility cannot say."""

def _never_links(ctx):
    inputs = ctx.attr.library[CcInfo].linking_context.linker_inputs.to_list()
    linked = [each.owner for each in inputs]
    for target in ctx.attr.forbidden:
        if target.label in linked:
            fail("%s must not depend on %s" % (ctx.attr.library.label, target.label))

never_links = rule(
    implementation = _never_links,
    doc = "Fails the build if `library` depends on one of `forbidden`, directly or not.",
    attrs = {
        "forbidden": attr.label_list(mandatory = True, providers = [CcInfo]),
        "library": attr.label(mandatory = True, providers = [CcInfo]),
    },
)
