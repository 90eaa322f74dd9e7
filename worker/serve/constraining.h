// From what a request asks of its text to its grammar. This is work for an intake job.
#pragma once

#include "worker/serve/params.h"

// Gives `params` the grammar of a chat request's fields, if they ask for one. `syntax` is how the
// reply is going to be read. The stop ids are known by now.
bool constraining_read(const struct service *service, const json_t *request,
                       struct reply_syntax syntax, struct generate_params *params,
                       struct error *error);

// The same for parameters that have their ids, and perhaps a constraint still in its wire format.
bool constraining_read_packed(const struct service *service, struct generate_params *params,
                              struct error *error);

// Appends the ids that may end a constrained text, even one that ignores the end of a sequence.
void constraining_end_ids(const struct service *service, const struct token_ids *stop_ids,
                          struct token_ids *ids);
