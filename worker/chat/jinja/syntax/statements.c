// The grammar of statements. Each parse_TAG starts after the tag's name, and stops before the last
// '%}' of the statement.
#include "worker/chat/jinja/syntax/parser.h"

static struct node *parse_statement(struct parser *parser);

// Up to the end of the template, or into the next tag that is among `ends`.
static struct node *parse_statements(struct parser *parser, const char *ends) {
  struct node *first = NULL, **end = &first;
  while (parser->next->kind != LEXEME_END) {
    if (parser_skip(parser, "{%")) {
      if (parser->next->kind == LEXEME_NAME && text_is_among(parser->next->text, ends)) break;
      node_append(&end, parse_statement(parser));
      parser_expect(parser, "%}");
    } else if (parser_skip(parser, "{{")) {
      node_append(&end, NODE(parser, NODE_OUTPUT, .left = parse_tuple(parser, parse_expression)));
      parser_expect(parser, "}}");
    } else {
      struct node *data = NODE(parser, NODE_CONSTANT, .constant = parser->next++->value);
      node_append(&end, NODE(parser, NODE_OUTPUT, .left = data));
    }
  }
  return first;
}

static struct node *parse_branch(struct parser *parser, const char *ends, bool may_break) {
  parser_skip(parser, ":");
  parser_expect(parser, "%}");
  bool outer_may_break = parser->may_break;
  parser->may_break = may_break;
  parser_enter(parser);
  struct node *statements = parse_statements(parser, ends);
  parser_leave(parser);
  parser->may_break = outer_may_break;
  return statements;
}

static struct node *parse_body(struct parser *parser, const char *end, bool may_break) {
  struct node *statements = parse_branch(parser, end, may_break);
  parser_expect(parser, end);
  return statements;
}

static void check_target(struct parser *parser, const struct node *target) {
  if (target->kind == NODE_NAME) return;
  if (target->kind != NODE_TUPLE) run_fail(parser->run, "only names can be assigned to");
  for (const struct node *item = target->items; item; item = item->next) check_target(parser, item);
}

static struct node *parse_target(struct parser *parser) {
  struct node *target = parse_primary(parser);
  check_target(parser, target);
  return target;
}

static struct node *parse_plain_name(struct parser *parser) {
  if (parser->next->kind != LEXEME_NAME) parser_fail(parser, "a name");
  return parse_target(parser);
}

// `set` can also assign to a namespace's attribute.
static struct node *parse_set_target(struct parser *parser) {
  struct node *target = parse_target(parser);
  if (target->kind != NODE_NAME || !parser_skip(parser, ".")) return target;
  return NODE(parser, NODE_ATTRIBUTE, .left = target, .name = parser_expect_name(parser));
}

static struct node *parse_if(struct parser *parser) {
  struct node *first = NULL, **last_branch = &first;
  do {
    struct node *node = NODE(parser, NODE_IF, .condition = parse_tuple(parser, parse_disjunction));
    node->body = parse_branch(parser, "elif else endif", parser->may_break);
    *last_branch = node;
    last_branch = &node->otherwise;
  } while (parser_skip(parser, "elif"));
  if (parser_skip(parser, "else")) *last_branch = parse_branch(parser, "endif", parser->may_break);
  parser_expect(parser, "endif");
  return first;
}

static struct node *parse_for(struct parser *parser) {
  struct node *node = NODE(parser, NODE_FOR, .left = parse_tuple(parser, parse_target));
  node->items = NODE(parser, NODE_NAME, .name = TEXT("loop"));
  parser_expect(parser, "in");
  node->right = parse_tuple(parser, parse_disjunction);
  if (parser_skip(parser, "if")) node->condition = parse_expression(parser);
  node->is_recursive = parser_skip(parser, "recursive");
  node->body = parse_branch(parser, "else endfor", true);
  if (parser_skip(parser, "else"))
    node->otherwise = parse_branch(parser, "endfor", parser->may_break && !node->is_recursive);
  parser_expect(parser, "endfor");
  return node;
}

// The text of a block, through any filters. With `has_filter`, the first one has no '|' before it.
static struct node *parse_capture(struct parser *parser, bool has_filter, const char *end) {
  struct node text = {.kind = NODE_NAME, .name = TEXT("the block's text")};
  struct node *node = NODE(parser, NODE_CAPTURE, .left = parser_add(parser, text),
                           .right = parser_add(parser, text));
  for (; has_filter || parser_skip(parser, "|"); has_filter = false)
    node->right = parse_filter(parser, node->right);
  node->body = parse_body(parser, end, false);
  return node;
}

static struct node *parse_set(struct parser *parser) {
  struct node *node = NODE(parser, NODE_SET, .left = parse_tuple(parser, parse_set_target));
  node->right = parser_skip(parser, "=") ? parse_tuple(parser, parse_expression)
                                         : parse_capture(parser, false, "endset");
  return node;
}

static struct node *parse_filter_block(struct parser *parser) {
  return NODE(parser, NODE_OUTPUT, .left = parse_capture(parser, true, "endfilter"));
}

static struct node *parse_with(struct parser *parser) {
  struct node *node = NODE(parser, NODE_WITH), **end = &node->items;
  while (!lexeme_is(parser->next, "%}")) {
    if (node->items) parser_expect(parser, ",");
    struct node *target = parse_tuple(parser, parse_target);
    parser_expect(parser, "=");
    node_append(&end, NODE(parser, NODE_PAIR, .left = target, .right = parse_expression(parser)));
  }
  node->body = parse_body(parser, "endwith", parser->may_break);
  return node;
}

// It marks the assistant's text for training. Here it is only a scope.
static struct node *parse_generation(struct parser *parser) {
  return NODE(parser, NODE_WITH, .body = parse_body(parser, "endgeneration", false));
}

// What follows a '('.
static struct node *parse_parameters(struct parser *parser) {
  struct node *first = NULL, **end = &first;
  for (bool needs_default = false; !parser_skip(parser, ")");) {
    if (first) parser_expect(parser, ",");
    struct node *parameter = NODE(parser, NODE_PAIR, .left = parse_plain_name(parser));
    needs_default |= lexeme_is(parser->next, "=");
    if (needs_default) {
      parser_expect(parser, "=");
      parameter->right = parse_expression(parser);
    }
    node_append(&end, parameter);
  }
  return first;
}

static void parse_macro_body(struct parser *parser, struct node *macro, const char *end) {
  struct parser before = *parser;
  macro->body = parse_body(parser, end, false);
  for (int extra = 0; extra < EXTRA_COUNT; extra++) {
    struct text name = text_of(MACRO_EXTRA_NAMES[extra]);
    bool is_taken = parser->mentions[extra] > before.mentions[extra];
    for (const struct node *parameter = macro->items; parameter; parameter = parameter->next)
      is_taken &= !text_equal(parameter->left->name, name);
    macro->extras[extra] = is_taken ? NODE(parser, NODE_NAME, .name = name) : NULL;
  }
}

static struct node *parse_macro(struct parser *parser) {
  struct node *name = parse_plain_name(parser);
  parser_expect(parser, "(");
  struct node *macro =
      NODE(parser, NODE_MACRO, .name = name->name, .items = parse_parameters(parser));
  parse_macro_body(parser, macro, "endmacro");
  return NODE(parser, NODE_SET, .left = name, .right = macro);
}

// The block is a macro, and becomes the call's argument `caller`.
static struct node *parse_call(struct parser *parser) {
  struct node *macro = NODE(parser, NODE_MACRO, .name = TEXT("caller"));
  if (parser_skip(parser, "(")) macro->items = parse_parameters(parser);
  struct node *call = parse_expression(parser), **end = &call->items;
  if (call->kind != NODE_CALL) run_fail(parser->run, "'call' needs a call");
  while (*end) end = &(*end)->next;
  *end = NODE(parser, NODE_KEYWORD, .name = macro->name, .left = macro);
  parse_macro_body(parser, macro, "endcall");
  return NODE(parser, NODE_OUTPUT, .left = call);
}

static struct node *parse_statement(struct parser *parser) {
  static const struct {
    const char *name;
    struct node *(*parse)(struct parser *parser);
  } TAGS[] = {
      {"if", parse_if},       {"for", parse_for},
      {"set", parse_set},     {"filter", parse_filter_block},
      {"with", parse_with},   {"generation", parse_generation},
      {"macro", parse_macro}, {"call", parse_call},
  };
  struct text name = parser_expect_name(parser);
  for (size_t i = 0; i < COUNT_OF(TAGS); i++)
    if (text_is(name, TAGS[i].name)) return TAGS[i].parse(parser);
  if (text_is_among(name, "autoescape block extends from import include print"))
    run_refuse(parser->run, "the tag '%.*s'", TEXT_SHOWN(name));
  if (!text_is_among(name, "break continue"))
    run_fail(parser->run, "unexpected tag '%.*s'", TEXT_SHOWN(name));
  if (!parser->may_break)
    run_refuse(parser->run, "'%.*s' that is not directly in a loop", TEXT_SHOWN(name));
  return NODE(parser, text_is(name, "break") ? NODE_BREAK : NODE_CONTINUE);
}

struct node *syntax_parse(struct run *run, struct text source) {
  struct parser parser = {.run = run, .next = lexer_cut(run, source)};
  run->line = 1;
  return NODE(&parser, NODE_WITH, .body = parse_statements(&parser, ""));
}
