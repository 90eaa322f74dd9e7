#include "worker/grammar/aliases.h"

#include "worker/grammar/source.h"

// A stand-in's UTF-8 is these three bytes, for the backslash, and then one for the letter.
#define BACKSLASH_BYTES STAND_IN_LEAD "\x80\x80"
enum { FIRST_LETTER_BYTE = 0x80 };

struct aliases *aliases_create(int32_t first_library_id) {
  struct aliases *aliases = NEW(struct aliases, 1);
  aliases->next_library_id = first_library_id;
  return aliases_hold(aliases);
}

struct aliases *aliases_hold(struct aliases *aliases) {
  aliases->holders++;
  return aliases;
}

void aliases_release(struct aliases *aliases) {
  if (--aliases->holders > 0) return;
  array_free(&aliases->by_start[false]);
  array_free(&aliases->by_start[true]);
  free(aliases);
}

static bool respell(const char *text, size_t size, bool *is_in_escape, struct bytes *spelling) {
  const char *letters = ESCAPE_LETTERS;
  for (const char *at = text; at < text + size; at++) {
    if (*is_in_escape) {
      const char *letter = *at ? strchr(letters, *at) : NULL;
      if (!letter) return false;
      array_push(spelling, (char)(FIRST_LETTER_BYTE + (letter - letters)));
    } else if (*at == '\\') {
      array_append(spelling, BACKSLASH_BYTES, strlen(BACKSLASH_BYTES));
    } else {
      array_push(spelling, *at);
    }
    *is_in_escape = !*is_in_escape && *at == '\\';
  }
  return true;
}

bool aliases_add(struct aliases *aliases, int32_t id, const char *text, size_t size,
                 bool starts_in_escape, struct bytes *spelling) {
  size_t start = spelling->count;
  bool is_in_escape = starts_in_escape;
  if (!starts_in_escape && !memchr(text, '\\', size)) return false;
  if (!respell(text, size, &is_in_escape, spelling)) {
    spelling->count = start;
    return false;
  }
  struct alias alias = {id, aliases->next_library_id++, is_in_escape};
  array_push(&aliases->by_start[starts_in_escape], alias);
  return true;
}
