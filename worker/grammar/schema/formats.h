// The standard's formats of strings. Any other name is an annotation.
#pragma once

struct format {
  const char *name;
  // All of its texts have the format, though not all that have it are among them. NULL: refused.
  const char *pattern;
  // For use under a maxLength, which would multiply the states of the other. May be NULL.
  const char *short_pattern;
};

// NULL if the standard has no such format.
const struct format *format_find(const char *name);
