// What the parsers of expressions and of statements share.
#pragma once

#include "worker/chat/jinja/syntax/lexer.h"
#include "worker/chat/jinja/syntax/syntax.h"

extern const char *const MACRO_EXTRA_NAMES[EXTRA_COUNT];

struct parser {
  struct run *run;
  const struct lexeme *next;
  int nesting;
  bool may_break;               // Directly within a loop.
  size_t mentions[EXTRA_COUNT]; // So far.
};

// `word` is a name or a sign.
bool lexeme_is(const struct lexeme *lexeme, const char *word);
bool parser_skip(struct parser *parser, const char *word);
void parser_expect(struct parser *parser, const char *word);
struct text parser_expect_name(struct parser *parser);
__attribute__((noreturn)) void parser_fail(struct parser *parser, const char *expected);

// For a list that ends with `closing`, and may have a comma before that.
bool parser_has_item(struct parser *parser, bool is_first, const char *closing);

// Around whatever can hold its like.
void parser_enter(struct parser *parser);
void parser_leave(struct parser *parser);

// A copy of `node`, on the line of the last lexeme.
struct node *parser_add(struct parser *parser, struct node node);
#define NODE(parser, node_kind, ...)                                                               \
  parser_add(parser, (struct node){.kind = node_kind, __VA_ARGS__})

// Appends to a list whose end is `*end`.
void node_append(struct node ***end, struct node *node);

struct node *parse_expression(struct parser *parser);
// One that stops before `if`.
struct node *parse_disjunction(struct parser *parser);
// A literal, a name, or something in brackets.
struct node *parse_primary(struct parser *parser);
// One item, or a tuple of them if there is a comma.
struct node *parse_tuple(struct parser *parser, struct node *(*parse_item)(struct parser *parser));
// What follows a '|'.
struct node *parse_filter(struct parser *parser, struct node *operand);
