#include "worker/chat/jinja/syntax/parser.h"

const char *const MACRO_EXTRA_NAMES[] = {"caller", "kwargs", "varargs"};

bool lexeme_is(const struct lexeme *lexeme, const char *word) {
  return lexeme->kind >= LEXEME_NAME && text_is(lexeme->text, word);
}

bool parser_skip(struct parser *parser, const char *word) {
  if (!lexeme_is(parser->next, word)) return false;
  parser->run->line = parser->next++->line;
  return true;
}

void parser_fail(struct parser *parser, const char *expected) {
  const struct lexeme *found = parser->next;
  parser->run->line = found->line;
  if (found->kind == LEXEME_END) run_fail(parser->run, "expected %s before the end", expected);
  run_fail(parser->run, "expected %s, not '%.*s'", expected, TEXT_SHOWN(found->text));
}

void parser_expect(struct parser *parser, const char *word) {
  if (parser_skip(parser, word)) return;
  struct buffer quoted = {0};
  buffer_print(parser->run, &quoted, "'%s'%c", word, 0);
  parser_fail(parser, quoted.start);
}

struct text parser_expect_name(struct parser *parser) {
  if (parser->next->kind != LEXEME_NAME) parser_fail(parser, "a name");
  parser->run->line = parser->next->line;
  return parser->next++->text;
}

bool parser_has_item(struct parser *parser, bool is_first, const char *closing) {
  if (is_first || parser_skip(parser, ",")) return !parser_skip(parser, closing);
  parser_expect(parser, closing);
  return false;
}

void parser_enter(struct parser *parser) {
  if (++parser->nesting > JINJA_MAX_NESTING)
    run_fail(parser->run, "brackets and blocks nest more than %d deep", JINJA_MAX_NESTING);
}

void parser_leave(struct parser *parser) {
  parser->nesting--;
}

struct node *parser_add(struct parser *parser, struct node node) {
  struct node *copy = RUN_NEW(parser->run, struct node, 1);
  *copy = node;
  copy->line = parser->run->line;
  return copy;
}

void node_append(struct node ***end, struct node *node) {
  **end = node;
  *end = &node->next;
}
