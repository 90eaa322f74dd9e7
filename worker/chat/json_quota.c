#include "worker/chat/json_quota.h"

bool json_quota_take(struct json_quota *quota, size_t items, struct error *error) {
  quota->items += items;
  return quota->items <= JSON_QUOTA_ITEMS ||
         error_input(error, "the conversation has over %d keys and values", JSON_QUOTA_ITEMS);
}

bool json_quota_take_text(struct json_quota *quota, const char *text, size_t size,
                          struct error *error) {
  size_t items = 0;
  bool is_in_string = false;
  for (size_t i = 0; i < size; i++) {
    if (text[i] == '"') is_in_string = !is_in_string;
    if (text[i] == '\\')
      i++;
    else if (!is_in_string && (text[i] == '[' || text[i] == '{'))
      items += JSON_QUOTA_CONTAINER;
    else if (!is_in_string)
      items += text[i] == ',' || text[i] == ':';
  }
  return json_quota_take(quota, items, error);
}
