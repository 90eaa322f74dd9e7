#include "tests/model/folder.h"

#include <ftw.h>
#include <stdio.h>
#include <string.h>

#include "worker/base/memory.h"

static char *folder, *last_path;

int folder_create(void **state) {
  (void)state;
  const char *parent = getenv("TMPDIR");
  folder = string_format("%s/modèle XXXXXX", parent ? parent : "/tmp");
  return mkdtemp(folder) ? 0 : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
  (void)status, (void)kind, (void)walk;
  return remove(path);
}

int folder_remove(void **state) {
  (void)state;
  int result = nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
  free(folder);
  return result;
}

const char *folder_path(const char *name) {
  free(last_path);
  last_path = string_format("%s/%s", folder, name);
  return last_path;
}

void folder_write(const char *name, const void *data, size_t size) {
  FILE *stream = fopen(folder_path(name), "wb");
  assert_non_null(stream);
  assert_int_equal(fwrite(data, 1, size, stream), size);
  assert_int_equal(fclose(stream), 0);
}

void restore_quotes(char *text) {
  for (char *quote = strchr(text, '\''); quote; quote = strchr(quote, '\'')) *quote = '"';
}

void folder_write_json(const char *name, const char *text) {
  char *json = string_format("%s", text);
  restore_quotes(json);
  folder_write(name, json, strlen(json));
  free(json);
}

void assert_refusal(const struct error *error, const char *words) {
  if (!strstr(error->message, words)) fail_msg("\"%s\" lacks \"%s\"", error->message, words);
  assert_int_equal(error->kind, ERROR_INPUT);
}
