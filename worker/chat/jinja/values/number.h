// Reading numbers as Python spells them, with underscores between digits.
#pragma once

#include "worker/chat/jinja/values/value.h"

// 0 to 35, or more for what is no digit in any base.
int number_digit(char character);

// Each takes its part off `rest`, if it is there.
bool number_skip_digits(struct text *rest, int base);
void number_skip_exponent(struct text *rest);
int number_take_base(struct text *rest); // 0x, 0o or 0b; else 0.

// Python's int and float of a string. They give an absent value for what is no number. Base 0
// goes by the prefix.
struct value number_read_integer(struct run *run, struct text text, int base);
struct value number_read_float(struct run *run, struct text text);
