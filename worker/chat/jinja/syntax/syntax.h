// A template's tree, in which each name is bound to a variable of some scope.
#pragma once

#include "worker/chat/jinja/values/value.h"

// Beside each kind, in the notation of a template, are the members of `struct node` that it uses.
enum node_kind {
  NODE_CONSTANT,     // constant
  NODE_NAME,         // name, which stands for `variable`
  NODE_LIST,         // [items]
  NODE_TUPLE,        // (items)
  NODE_DICT,         // {items}, all NODE_PAIR
  NODE_PAIR,         // left: right
  NODE_ATTRIBUTE,    // left.name
  NODE_ITEM,         // left[right]
  NODE_SLICE,        // left[items], of which there are three
  NODE_CALL,         // left(items)
  NODE_FILTER,       // left | name(items)
  NODE_TEST,         // left is name(items)
  NODE_KEYWORD,      // name=left, among the arguments of those three
  NODE_SPREAD,       // *left, likewise
  NODE_SPREAD_NAMED, // **left, likewise
  NODE_NEGATE,       // -left
  NODE_AFFIRM,       // +left
  NODE_NOT,          // not left
  NODE_AND,          // left and right
  NODE_OR,           // left or right
  NODE_OPERATE,      // left operation right
  NODE_COMPARE,      // left items, all NODE_COMPARAND
  NODE_COMPARAND,    // operation left
  NODE_CHOOSE,       // left if condition else right
  NODE_MACRO,        // name(items) body; each item is a NODE_PAIR of a name and any default
  NODE_CAPTURE,      // the text of body becomes the variable left, and the result is right

  NODE_OUTPUT, // {{ left }}
  NODE_SET,    // set left = right
  NODE_IF,     // if condition: body, else otherwise
  NODE_FOR,    // for left in right if condition: body, else otherwise; items is the name `loop`
  NODE_WITH,   // with items: body; each item is a NODE_PAIR
  NODE_BREAK,
  NODE_CONTINUE,
};

// What a macro is given beyond its parameters, if its body mentions these names.
enum macro_extra { EXTRA_CALLER, EXTRA_KWARGS, EXTRA_VARARGS, EXTRA_COUNT };

// Where a variable is: so many scopes outwards, and at that index.
struct place {
  int distance, index;
};

struct variable {
  struct text name;
  enum { STARTS_UNSET, STARTS_FROM_REQUEST, STARTS_FROM_OUTER } start;
  struct place outer;
};

struct scope {
  const struct variable *variables;
  int count;
};

struct node {
  enum node_kind kind;
  int line;
  struct node *next; // In `items`, `body` and `otherwise`.
  struct node *left, *right, *condition, *items, *body, *otherwise;
  struct text name;
  union {
    struct value constant;
    struct place variable;
    int operation;                    // An enum operation, or an enum comparison.
    const struct builtin *builtin;    // Of a filter or test; NULL if jinja2 has none of that name.
    struct node *extras[EXTRA_COUNT]; // Of a macro: the names, or NULL.
    bool is_recursive;                // Of a loop.
  };
  struct scope *scope;                             // Of `body`, unless this is an `if`.
  struct scope *condition_scope, *otherwise_scope; // Of a loop.
};

// The root is a NODE_WITH.
struct node *syntax_parse(struct run *run, struct text source);
// Fills in the scopes, and each name's variable.
void syntax_bind_names(struct run *run, struct node *root);
