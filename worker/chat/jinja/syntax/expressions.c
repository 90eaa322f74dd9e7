// The grammar of expressions, from what binds tightest to what binds least.
#include "worker/chat/jinja/library/library.h"
#include "worker/chat/jinja/syntax/parser.h"
#include "worker/chat/jinja/values/arithmetic.h"
#include "worker/chat/jinja/values/compare.h"

static struct node *parse_name(struct parser *parser) {
  struct text name = parser_expect_name(parser);
  if (text_is_among(name, "true True false False"))
    return NODE(parser, NODE_CONSTANT, .constant = value_boolean(name.size == strlen("true")));
  if (text_is_among(name, "none None")) return NODE(parser, NODE_CONSTANT, .constant = VALUE_NONE);
  if (text_is(name, "self")) run_refuse(parser->run, "the name 'self'");
  for (int extra = 0; extra < EXTRA_COUNT; extra++)
    parser->mentions[extra] += text_is(name, MACRO_EXTRA_NAMES[extra]);
  return NODE(parser, NODE_NAME, .name = name);
}

// Strings in a row are one.
static struct node *parse_literal(struct parser *parser) {
  struct value value = parser->next++->value;
  while (value.kind == KIND_STRING && parser->next->value.kind == KIND_STRING)
    value = value_operate(parser->run, OPERATION_ADD, value, parser->next++->value);
  value.room = NULL; // Renders share the tree, so none may write there.
  return NODE(parser, NODE_CONSTANT, .constant = value);
}

static struct node *parse_pair(struct parser *parser) {
  struct node *key = parse_expression(parser);
  parser_expect(parser, ":");
  return NODE(parser, NODE_PAIR, .left = key, .right = parse_expression(parser));
}

static struct node *parse_items(struct parser *parser, struct node *(*parse_item)(struct parser *),
                                const char *closing) {
  struct node *items = NULL, **end = &items;
  while (parser_has_item(parser, !items, closing)) node_append(&end, parse_item(parser));
  return items;
}

struct node *parse_primary(struct parser *parser) {
  if (parser->next->kind == LEXEME_NAME) return parse_name(parser);
  if (parser->next->kind == LEXEME_LITERAL) return parse_literal(parser);
  if (parser_skip(parser, "["))
    return NODE(parser, NODE_LIST, .items = parse_items(parser, parse_expression, "]"));
  if (parser_skip(parser, "{"))
    return NODE(parser, NODE_DICT, .items = parse_items(parser, parse_pair, "}"));
  if (!parser_skip(parser, "(")) parser_fail(parser, "an expression");
  if (parser_skip(parser, ")")) return NODE(parser, NODE_TUPLE);
  struct node *inner = parse_tuple(parser, parse_expression);
  parser_expect(parser, ")");
  return inner;
}

static struct node *parse_argument(struct parser *parser) {
  if (parser_skip(parser, "*")) return NODE(parser, NODE_SPREAD, .left = parse_expression(parser));
  if (parser_skip(parser, "**"))
    return NODE(parser, NODE_SPREAD_NAMED, .left = parse_expression(parser));
  if (parser->next->kind != LEXEME_NAME || !lexeme_is(parser->next + 1, "="))
    return parse_expression(parser);
  struct text name = parser_expect_name(parser);
  parser_expect(parser, "=");
  return NODE(parser, NODE_KEYWORD, .name = name, .left = parse_expression(parser));
}

// What follows a '('.
static struct node *parse_arguments(struct parser *parser) {
  struct node *arguments = parse_items(parser, parse_argument, ")");
  bool has_special = false;
  for (const struct node *argument = arguments; argument; argument = argument->next) {
    bool is_special = argument->kind >= NODE_KEYWORD && argument->kind <= NODE_SPREAD_NAMED;
    if (has_special && !is_special) run_fail(parser->run, "a plain argument follows a named one");
    has_special = is_special;
  }
  return arguments;
}

static struct node *parse_bound(struct parser *parser) {
  bool is_left_out = lexeme_is(parser->next, ":") || lexeme_is(parser->next, "]");
  return is_left_out ? NODE(parser, NODE_CONSTANT, .constant = VALUE_NONE)
                     : parse_expression(parser);
}

// What follows a '['.
static struct node *parse_subscript(struct parser *parser, struct node *source) {
  if (lexeme_is(parser->next, "]")) run_refuse(parser->run, "an empty subscript");
  struct node *first = parse_bound(parser);
  if (lexeme_is(parser->next, ",")) run_refuse(parser->run, "a subscript with a comma");
  if (parser_skip(parser, "]")) return NODE(parser, NODE_ITEM, .left = source, .right = first);
  parser_expect(parser, ":");
  first->next = parse_bound(parser);
  if (!lexeme_is(parser->next, "]")) parser_expect(parser, ":");
  first->next->next = parse_bound(parser);
  parser_expect(parser, "]");
  return NODE(parser, NODE_SLICE, .left = source, .items = first);
}

static struct node *parse_postfixes(struct parser *parser, struct node *node) {
  for (;;) {
    if (parser_skip(parser, "("))
      node = NODE(parser, NODE_CALL, .left = node, .items = parse_arguments(parser));
    else if (parser_skip(parser, "["))
      node = parse_subscript(parser, node);
    else if (!parser_skip(parser, "."))
      return node;
    else if (parser->next->value.kind == KIND_INTEGER)
      node = NODE(parser, NODE_ITEM, .left = node, .right = parse_literal(parser));
    else
      node = NODE(parser, NODE_ATTRIBUTE, .left = node, .name = parser_expect_name(parser));
  }
}

static struct node *parse_signed(struct parser *parser) {
  bool is_negated = parser_skip(parser, "-");
  if (!is_negated && !parser_skip(parser, "+"))
    return parse_postfixes(parser, parse_primary(parser));
  parser_enter(parser);
  struct node *operand = parse_signed(parser);
  parser_leave(parser);
  return NODE(parser, is_negated ? NODE_NEGATE : NODE_AFFIRM, .left = operand);
}

struct node *parse_filter(struct parser *parser, struct node *operand) {
  struct text name = parser_expect_name(parser);
  struct node *filter =
      NODE(parser, NODE_FILTER, .left = operand, .name = name, .builtin = library_filter(name));
  if (parser_skip(parser, "(")) filter->items = parse_arguments(parser);
  return filter;
}

// A test may take one argument without brackets: `is divisibleby 3`.
static bool starts_bare_argument(const struct lexeme *lexeme) {
  if (lexeme->kind == LEXEME_NAME) return !text_is_among(lexeme->text, "else or and");
  return lexeme->kind == LEXEME_LITERAL || lexeme_is(lexeme, "[") || lexeme_is(lexeme, "{");
}

static struct node *parse_test(struct parser *parser, struct node *operand) {
  bool is_negated = parser_skip(parser, "not");
  struct text name = parser_expect_name(parser);
  struct node *test =
      NODE(parser, NODE_TEST, .left = operand, .name = name, .builtin = library_test(name));
  if (lexeme_is(parser->next, "is")) run_fail(parser->run, "tests cannot be chained");
  if (parser_skip(parser, "("))
    test->items = parse_arguments(parser);
  else if (starts_bare_argument(parser->next))
    test->items = parse_postfixes(parser, parse_primary(parser));
  return is_negated ? NODE(parser, NODE_NOT, .left = test) : test;
}

static struct node *parse_filtered(struct parser *parser) {
  for (struct node *node = parse_signed(parser);;) {
    if (parser_skip(parser, "|"))
      node = parse_filter(parser, node);
    else if (parser_skip(parser, "is"))
      node = parse_test(parser, node);
    else if (parser_skip(parser, "("))
      node = NODE(parser, NODE_CALL, .left = node, .items = parse_arguments(parser));
    else
      return node;
  }
}

// All group to the left: ** too, unlike Python's.
static const struct {
  const char *sign;
  int level;
} OPERATORS[] = {
    [OPERATION_POWER] = {"**", 1},        [OPERATION_MULTIPLY] = {"*", 2},
    [OPERATION_DIVIDE] = {"/", 2},        [OPERATION_MODULO] = {"%", 2},
    [OPERATION_FLOOR_DIVIDE] = {"//", 2}, [OPERATION_JOIN] = {"~", 3},
    [OPERATION_ADD] = {"+", 4},           [OPERATION_SUBTRACT] = {"-", 4},
};
enum { LOOSEST_LEVEL = 4 };

static int take_operator(struct parser *parser, int level) {
  for (size_t i = 0; i < COUNT_OF(OPERATORS); i++)
    if (OPERATORS[i].level == level && parser_skip(parser, OPERATORS[i].sign)) return i;
  return -1;
}

static struct node *parse_operations(struct parser *parser, int level) {
  if (level == 0) return parse_filtered(parser);
  struct node *node = parse_operations(parser, level - 1);
  for (int operation; (operation = take_operator(parser, level)) >= 0;)
    node = NODE(parser, NODE_OPERATE, .left = node, .operation = operation,
                .right = parse_operations(parser, level - 1));
  return node;
}

static int take_comparison(struct parser *parser) {
  static const char *const SIGNS[] = {"==", "!=", "<", "<=", ">", ">=", [COMPARE_IN] = "in"};
  for (size_t i = 0; i < COUNT_OF(SIGNS); i++)
    if (parser_skip(parser, SIGNS[i])) return i;
  if (!lexeme_is(parser->next, "not") || !lexeme_is(parser->next + 1, "in")) return -1;
  parser->next += 2;
  return COMPARE_NOT_IN;
}

static struct node *parse_comparisons(struct parser *parser) {
  struct node *first = parse_operations(parser, LOOSEST_LEVEL), *others = NULL, **end = &others;
  for (int comparison; (comparison = take_comparison(parser)) >= 0;)
    node_append(&end, NODE(parser, NODE_COMPARAND, .operation = comparison,
                           .left = parse_operations(parser, LOOSEST_LEVEL)));
  return others ? NODE(parser, NODE_COMPARE, .left = first, .items = others) : first;
}

static struct node *parse_negation(struct parser *parser) {
  size_t count = 0;
  while (parser_skip(parser, "not")) count++;
  struct node *node = parse_comparisons(parser);
  while (count--) node = NODE(parser, NODE_NOT, .left = node);
  return node;
}

static struct node *parse_conjunction(struct parser *parser) {
  struct node *node = parse_negation(parser);
  while (parser_skip(parser, "and"))
    node = NODE(parser, NODE_AND, .left = node, .right = parse_negation(parser));
  return node;
}

struct node *parse_disjunction(struct parser *parser) {
  parser_enter(parser);
  struct node *node = parse_conjunction(parser);
  while (parser_skip(parser, "or"))
    node = NODE(parser, NODE_OR, .left = node, .right = parse_conjunction(parser));
  parser_leave(parser);
  return node;
}

struct node *parse_expression(struct parser *parser) {
  struct node *node = parse_disjunction(parser);
  while (parser_skip(parser, "if")) {
    node = NODE(parser, NODE_CHOOSE, .left = node, .condition = parse_disjunction(parser));
    parser_enter(parser);
    if (parser_skip(parser, "else")) node->right = parse_expression(parser);
    parser_leave(parser);
  }
  return node;
}

struct node *parse_tuple(struct parser *parser, struct node *(*parse_item)(struct parser *parser)) {
  struct node *first = parse_item(parser), **end = &first->next;
  if (!lexeme_is(parser->next, ",")) return first;
  while (parser_skip(parser, ",") &&
         !(parser->next->kind == LEXEME_SIGN && text_is_among(parser->next->text, ") }} %}")))
    node_append(&end, parse_item(parser));
  return NODE(parser, NODE_TUPLE, .items = first);
}
