// Unicode's classes and cases, as Python's str has them.
#pragma once

#include "worker/chat/jinja/values/text.h"

bool letter_is_space(int32_t character);
bool letter_is_printable(int32_t character);
bool letter_is_alphabetic(int32_t character);
bool letter_is_decimal(int32_t character);
bool letter_is_numeral(int32_t character); // A decimal digit, a fraction, a Roman numeral...

enum letter_case { CASE_LOWER, CASE_UPPER, CASE_TITLE, CASE_CAPITALIZED };

struct text letters_in_case(struct run *run, struct text text, enum letter_case wanted);
// str.islower, or str.isupper.
bool letters_have_case(struct run *run, struct text text, enum letter_case wanted);
