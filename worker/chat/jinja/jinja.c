#include "worker/chat/jinja/jinja.h"

#include "worker/base/utf8.h"
#include "worker/chat/jinja/render/render.h"
#include "worker/chat/jinja/values/json.h"
#include "worker/chat/jinja/values/letters.h"

struct jinja {
  struct run run; // Owns the tree.
  const struct node *root;
};

struct parsing {
  struct text source;
  const struct node *root;
};

static void parse(struct run *run, void *context) {
  struct parsing *parsing = context;
  struct text source = parsing->source;
  if (source.size > JINJA_MAX_SOURCE_BYTES)
    run_fail(run, "it is larger than %d MiB", JINJA_MAX_SOURCE_BYTES >> 20);
  if (utf8_valid_bytes(source.start, source.size) < source.size) run_fail(run, "it is not UTF-8");
  struct node *root = syntax_parse(run, source);
  syntax_bind_names(run, root);
  parsing->root = root;
}

struct jinja *jinja_parse(const char *source, size_t size, struct error *error) {
  struct jinja *jinja = NEW(struct jinja, 1);
  jinja->run.max_steps = JINJA_MAX_STEPS;
  struct parsing parsing = {.source = {size ? source : "", size}};
  if (!run_try(&jinja->run, parse, &parsing, error)) {
    jinja_free(jinja);
    return NULL;
  }
  jinja->root = parsing.root;
  return jinja;
}

void jinja_free(struct jinja *jinja) {
  if (jinja) run_free(&jinja->run);
  free(jinja);
}

struct rendering {
  const struct node *root;
  const json_t *variables;
  struct buffer output;
};

static void render(struct run *run, void *context) {
  struct rendering *rendering = context;
  struct frame outermost = {.run = run,
                            .variables = value_from_json(run, rendering->variables).dict};
  render_statements(&outermost, rendering->root, &rendering->output);
}

bool jinja_render(const struct jinja *jinja, struct jinja_input input, struct bytes *text,
                  struct error *error) {
  ASSERT(json_is_object(input.variables));
  struct run run = {.now = input.now,
                    .max_steps = input.max_steps ? input.max_steps : JINJA_MAX_STEPS};
  struct rendering rendering = {.root = jinja->root, .variables = input.variables};
  bool rendered = run_try(&run, render, &rendering, error);
  if (rendered) array_append(text, rendering.output.start, rendering.output.size);
  run_free(&run);
  return rendered;
}

size_t jinja_trim_end(const char *text, size_t size) {
  for (struct text rest = {text, size}; rest.size && letter_is_space(text_take_last(&rest));)
    size = rest.size;
  return size;
}
