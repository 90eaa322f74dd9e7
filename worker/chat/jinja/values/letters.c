#include "worker/chat/jinja/values/letters.h"

#include <utf8proc.h>

enum { DOTTED_CAPITAL_I = 0x130, CAPITAL_SIGMA = 0x3a3, FINAL_SIGMA = 0x3c2 };

// The properties that utf8proc lacks, each as ranges that end with {0}.
static const int32_t OTHER_LOWERCASE[][2] = {{0xaa, 0xaa},
                                             {0xba, 0xba},
                                             {0x2b0, 0x2b8},
                                             {0x2c0, 0x2c1},
                                             {0x2e0, 0x2e4},
                                             {0x345, 0x345},
                                             {0x37a, 0x37a},
                                             {0x1d2c, 0x1d6a},
                                             {0x1d78, 0x1d78},
                                             {0x1d9b, 0x1dbf},
                                             {0x2071, 0x2071},
                                             {0x207f, 0x207f},
                                             {0x2090, 0x209c},
                                             {0x2170, 0x217f},
                                             {0x24d0, 0x24e9},
                                             {0x2c7c, 0x2c7d},
                                             {0xa69c, 0xa69d},
                                             {0xa770, 0xa770},
                                             {0xa7f8, 0xa7f9},
                                             {0xab5c, 0xab5f},
                                             {0x10780, 0x10780},
                                             {0x10783, 0x107ba},
                                             {0}};
static const int32_t OTHER_UPPERCASE[][2] = {{0x2160, 0x216f},   {0x24b6, 0x24cf},
                                             {0x1f130, 0x1f149}, {0x1f150, 0x1f169},
                                             {0x1f170, 0x1f189}, {0}};
static const int32_t WITHIN_WORDS[][2] = {{'\'', '\''},
                                          {'.', '.'},
                                          {':', ':'},
                                          {0xb7, 0xb7},
                                          {0x387, 0x387},
                                          {0x55f, 0x55f},
                                          {0x5f4, 0x5f4},
                                          {0x2018, 0x2019},
                                          {0x2024, 0x2024},
                                          {0x2027, 0x2027},
                                          {0xfe13, 0xfe13},
                                          {0xfe52, 0xfe52},
                                          {0xfe55, 0xfe55},
                                          {0xff07, 0xff07},
                                          {0xff0e, 0xff0e},
                                          {0xff1a, 0xff1a},
                                          {0}};

static bool is_in(int32_t character, const int32_t (*ranges)[2]) {
  for (; (*ranges)[0] && character >= (*ranges)[0]; ranges++)
    if (character <= (*ranges)[1]) return true;
  return false;
}

// `names` holds general categories, or their first letters.
static bool has_category(int32_t character, const char *names) {
  const char *category = utf8proc_category_string(character);
  return names[1] ? strstr(names, category) != NULL : *names == *category;
}

bool letter_is_space(int32_t character) {
  return (character >= '\t' && character <= '\r') || (character >= 0x1c && character <= ' ') ||
         character == 0x85 || (character > 0x85 && has_category(character, "Z"));
}

bool letter_is_printable(int32_t character) {
  return character == ' ' || !(has_category(character, "C") || has_category(character, "Z"));
}

bool letter_is_alphabetic(int32_t character) {
  return has_category(character, "L");
}

bool letter_is_decimal(int32_t character) {
  return has_category(character, "Nd");
}

bool letter_is_numeral(int32_t character) {
  return has_category(character, "N");
}

static bool is_lower(int32_t character) {
  return has_category(character, "Ll") || is_in(character, OTHER_LOWERCASE);
}

static bool is_upper(int32_t character) {
  return has_category(character, "Lu") || is_in(character, OTHER_UPPERCASE);
}

static bool is_cased(int32_t character) {
  return is_lower(character) || is_upper(character) || has_category(character, "Lt");
}

// Whether the first character that `take` gives, marks and apostrophes aside, has a case.
static bool meets_cased(struct run *run, struct text rest, int32_t (*take)(struct text *rest)) {
  while (rest.size) {
    run_spend(run, 4);
    int32_t character = take(&rest);
    if (!has_category(character, "Mn Me Cf Lm Sk") && !is_in(character, WITHIN_WORDS))
      return is_cased(character);
  }
  return false;
}

static void add_lower(struct run *run, struct buffer *result, struct text before, int32_t character,
                      struct text after) {
  if (character == DOTTED_CAPITAL_I)
    buffer_add(run, result, TEXT("i\u0307"));
  else if (character == CAPITAL_SIGMA && meets_cased(run, before, text_take_last) &&
           !meets_cased(run, after, text_take))
    buffer_add_character(run, result, FINAL_SIGMA);
  else
    buffer_add_character(run, result, utf8proc_tolower(character));
}

// A letter with no capital of its own, such as ß, takes the capitals of the letters it folds to.
static void add_capital(struct run *run, struct buffer *result, int32_t character, bool is_title) {
  int32_t folded[4];
  ssize_t count = utf8proc_decompose_char(character, folded, 4, UTF8PROC_CASEFOLD, NULL);
  if (count < 2 || is_upper(character)) {
    int32_t capital = is_title ? utf8proc_totitle(character) : utf8proc_toupper(character);
    buffer_add_character(run, result, capital);
    return;
  }
  if (is_title && folded[0] > 'z') run_refuse(run, "the title case of U+%04X", character);
  for (ssize_t i = 0; i < count; i++)
    buffer_add_character(run, result, is_title && i ? folded[i] : utf8proc_toupper(folded[i]));
}

struct text letters_in_case(struct run *run, struct text text, enum letter_case wanted) {
  struct buffer result = {0};
  bool starts_word = wanted != CASE_LOWER;
  for (struct text rest = text; rest.size; run_spend(run, 2)) {
    struct text before = text_before(text, rest.start - text.start);
    int32_t character = text_take(&rest);
    if (wanted == CASE_UPPER || starts_word)
      add_capital(run, &result, character, wanted != CASE_UPPER);
    else
      add_lower(run, &result, before, character, rest);
    starts_word = wanted == CASE_TITLE && !is_cased(character);
  }
  return buffer_text(result);
}

bool letters_have_case(struct run *run, struct text text, enum letter_case wanted) {
  bool has_some = false;
  for (; text.size; run_spend(run, 4)) {
    int32_t character = text_take(&text);
    if (!is_cased(character)) continue;
    if (!(wanted == CASE_LOWER ? is_lower(character) : is_upper(character))) return false;
    has_some = true;
  }
  return has_some;
}
