// A scratch folder for each cmocka test, and checks on the errors that its files cause.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "worker/base/error.h"

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, folder_create, folder_remove)

int folder_create(void **state);
int folder_remove(void **state);

// The path of `name` in the folder, valid until the next call. It has a space and an accent.
const char *folder_path(const char *name);

void folder_write(const char *name, const void *data, size_t size);

// Writes ' as ", which keeps JSON readable in C.
void folder_write_json(const char *name, const char *text);
void restore_quotes(char *text);

void assert_refusal(const struct error *error, const char *words);
