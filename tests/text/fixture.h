// Small tokenizers that the tests write to a temporary folder.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/text/tokenizer.h"

// JSON here is written with ' for ".

// Like Llama 2: spaces become ▁, and what the vocabulary lacks, its bytes.
extern const char SENTENCEPIECE[];
enum {
  UNKNOWN,
  BOS,
  EOS,
  MARK,
  A,
  B,
  C,
  AB,
  BC,
  MARK_AB,
  ABC, // No merge leads to it.
  NEWLINE_BYTE,
  EURO_BYTE_1,
  EURO_BYTE_2,
  EURO_BYTE_3,
  FIRST_ADDED,
};

// Like GPT-2. A, B and AB are as above, and MARK is the space.
extern const char BYTE_LEVEL[];
enum { EURO_START = 8, EURO_END, TWO_MARKS };

// Makes a folder that holds one file. Give it to fixture_remove.
char *fixture_folder(const char *name, const char *contents);
void fixture_add_file(const char *folder, const char *name, const char *contents);
void fixture_remove(char *folder);

// The file `base` with the fields of `changes` merged in, at any depth. The caller frees it.
char *fixture_json(const char *base, const char *changes);

// Load that file; the first returns NULL on error, and the second fails the test.
struct tokenizer *fixture_try_load(const char *base, const char *changes, struct error *error);
struct tokenizer *fixture_load(const char *base, const char *changes);

// A list of ids as two arguments: the array and its count.
#define IDS(...) (const int32_t[]){__VA_ARGS__}, sizeof((int32_t[]){__VA_ARGS__}) / sizeof(int32_t)

void assert_text(const struct bytes *text, const char *expected);
void assert_input_error(const struct error *error, const char *expected_part);
