// Binds names to variables by jinja2's rules. Every block but `if` opens a scope, and a name that a
// scope assigns anywhere is its own throughout. The name's first mention there decides how it
// starts out: as the enclosing scope's, if that mentions it; else unset, if that mention is sure to
// assign it; else as the request's.
#include "worker/chat/jinja/syntax/syntax.h"
#include "worker/chat/jinja/values/dict.h"

struct binder {
  struct run *run;
  const struct binder *outer;
  struct dict indices; // By name.
  struct buffer variables;
  bool is_in_loop;
};

enum mention { READ, ASSIGNED, PERHAPS_ASSIGNED, PARAMETER };

static bool find(const struct binder *binder, struct text name, struct place *place) {
  for (int distance = 0; binder; binder = binder->outer, distance++) {
    struct value index = dict_get(binder->run, &binder->indices, value_string(name));
    *place = (struct place){distance, index.integer};
    if (index.kind != KIND_ABSENT) return true;
  }
  return false;
}

static void mention(struct binder *binder, struct text name, enum mention how) {
  struct variable variable = {.name = name};
  bool is_known = find(binder, name, &variable.outer);
  if (is_known && (how == READ || variable.outer.distance == 0)) return;
  if (how != PARAMETER)
    variable.start = is_known          ? STARTS_FROM_OUTER
                     : how == ASSIGNED ? STARTS_UNSET
                                       : STARTS_FROM_REQUEST;
  dict_set(binder->run, &binder->indices, value_string(name), value_integer(binder->indices.count));
  buffer_append(binder->run, &binder->variables, &variable, sizeof variable);
}

static void declare_target(struct binder *binder, const struct node *target, enum mention how) {
  if (target->kind == NODE_ATTRIBUTE) {
    mention(binder, target->left->name, READ);
  } else if (target->kind == NODE_NAME) {
    if (how != PARAMETER && binder->is_in_loop && text_is(target->name, "loop"))
      run_fail(binder->run, "'loop' cannot be assigned in a loop");
    mention(binder, target->name, how);
  }
  for (const struct node *item = target->items; item; item = item->next)
    declare_target(binder, item, how);
}

// Notes the names in a list of nodes, but not those in the scopes that the nodes open.
static void declare(struct binder *binder, const struct node *node, enum mention assignment) {
  run_descend(binder->run);
  for (; node; node = node->next) {
    binder->run->line = node->line;
    switch (node->kind) {
    case NODE_NAME: mention(binder, node->name, READ); break;
    case NODE_MACRO:
    case NODE_CAPTURE: break;
    case NODE_OUTPUT: // The filters of a `filter` block count as outside it too.
      declare(binder, node->left->kind == NODE_CAPTURE ? node->left->right : node->left,
              assignment);
      break;
    case NODE_FOR: declare(binder, node->right, assignment); break;
    case NODE_WITH:
      for (const struct node *pair = node->items; pair; pair = pair->next)
        declare(binder, pair->right, assignment);
      break;
    case NODE_SET:
      declare(binder, node->right, assignment);
      declare_target(binder, node->left, assignment);
      break;
    default: {
      const struct node *parts[] = {node->condition, node->left, node->right,
                                    node->items,     node->body, node->otherwise};
      for (size_t i = 0; i < COUNT_OF(parts); i++)
        if (parts[i]) declare(binder, parts[i], PERHAPS_ASSIGNED);
    }
    }
  }
  run_ascend(binder->run);
}

static void bind(const struct binder *binder, struct node *node, bool is_conditional);

static struct binder open_scope(const struct binder *outer) {
  return (struct binder){.run = outer->run, .outer = outer, .is_in_loop = outer->is_in_loop};
}

// Takes the scope's last nodes. Only then are all its variables known, and can its names be bound.
static struct scope *close_scope(struct binder *binder, struct node *nodes) {
  declare(binder, nodes, ASSIGNED);
  bind(binder, nodes, false);
  struct scope *scope = RUN_NEW(binder->run, struct scope, 1);
  *scope = (struct scope){(const struct variable *)binder->variables.start, binder->indices.count};
  return scope;
}

static void bind_parameter(struct binder *binder, struct node *target) {
  declare_target(binder, target, PARAMETER);
  bind(binder, target, false);
}

static void bind_loop(const struct binder *outer, struct node *node, bool is_conditional) {
  bind(outer, node->right, is_conditional);
  // The target comes first in two scopes, so that it has the same place in both.
  struct binder condition = open_scope(outer), body = condition, otherwise = condition;
  body.is_in_loop = otherwise.is_in_loop = true;
  bind_parameter(&condition, node->left);
  node->condition_scope = close_scope(&condition, node->condition);
  bind_parameter(&body, node->left);
  if (dict_get(body.run, &body.indices, value_string(node->items->name)).kind != KIND_ABSENT)
    run_fail(body.run, "'loop' cannot be assigned in a loop");
  bind_parameter(&body, node->items);
  node->scope = close_scope(&body, node->body);
  node->otherwise_scope = close_scope(&otherwise, node->otherwise);
}

static void bind_macro(const struct binder *outer, struct node *node) {
  struct binder inner = open_scope(outer);
  for (struct node *pair = node->items; pair; pair = pair->next) bind_parameter(&inner, pair->left);
  for (int extra = 0; extra < EXTRA_COUNT; extra++)
    if (node->extras[extra]) bind_parameter(&inner, node->extras[extra]);
  declare(&inner, node->items, ASSIGNED);
  node->scope = close_scope(&inner, node->body);
  bind(&inner, node->items, false);
}

static void bind_capture(const struct binder *outer, struct node *node) {
  struct binder inner = open_scope(outer);
  bind_parameter(&inner, node->left);
  declare(&inner, node->body, ASSIGNED);
  declare(&inner, node->right, ASSIGNED);
  node->scope = close_scope(&inner, node->body);
  bind(&inner, node->right, false);
}

static void bind_with(const struct binder *outer, struct node *node, bool is_conditional) {
  struct binder inner = open_scope(outer);
  for (struct node *pair = node->items; pair; pair = pair->next) {
    bind(outer, pair->right, is_conditional);
    bind_parameter(&inner, pair->left);
  }
  node->scope = close_scope(&inner, node->body);
}

// Under an `if`, an unknown filter or test is an error only once it is reached.
static void bind_parts(const struct binder *binder, struct node *node, bool is_conditional) {
  if ((node->kind == NODE_FILTER || node->kind == NODE_TEST) && !node->builtin && !is_conditional)
    run_fail(binder->run, "there is no %s '%.*s'", node->kind == NODE_TEST ? "test" : "filter",
             TEXT_SHOWN(node->name));
  is_conditional |= node->kind == NODE_IF || node->kind == NODE_CHOOSE;
  struct node *parts[] = {node->condition, node->left, node->right,
                          node->items,     node->body, node->otherwise};
  for (size_t i = 0; i < COUNT_OF(parts); i++)
    if (parts[i]) bind(binder, parts[i], is_conditional);
}

static void bind(const struct binder *binder, struct node *node, bool is_conditional) {
  run_descend(binder->run);
  for (; node; node = node->next) {
    binder->run->line = node->line;
    switch (node->kind) {
    case NODE_NAME: ASSERT(find(binder, node->name, &node->variable)); break;
    case NODE_FOR: bind_loop(binder, node, is_conditional); break;
    case NODE_MACRO: bind_macro(binder, node); break;
    case NODE_CAPTURE: bind_capture(binder, node); break;
    case NODE_WITH: bind_with(binder, node, is_conditional); break;
    default: bind_parts(binder, node, is_conditional);
    }
  }
  run_ascend(binder->run);
}

void syntax_bind_names(struct run *run, struct node *root) {
  bind(&(struct binder){.run = run}, root, false);
}
