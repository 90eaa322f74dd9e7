// protobuf-c's own descriptors have `bytes` for every `string`, so this serves those of protoc.
#include "worker/api/grpc/reflection.h"

#include "proto/outline.pb-c.h"
#include "proto/reflection.pb-c.h"
#include "worker/base/array.h"
#include "worker/base/numbers.h"

#define ASKS(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_REQUEST__MESSAGE_REQUEST_##name
#define TELLS(name) GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__MESSAGE_RESPONSE_##name

typedef Grpc__Reflection__V1__ServerReflectionRequest question;
typedef Grpc__Reflection__V1__ServerReflectionResponse answer;

static const uint8_t DESCRIPTORS[] = {
#include "proto/public.desc.inc"
};

enum name_kind { NAME_FILE, NAME_SERVICE, NAME_TYPE, NAME_OTHER };

struct name {
  char *text;
  enum name_kind kind;
  ProtobufCBinaryData *file;
};

// Every file's name, and the full name of all that the files define.
struct catalogue {
  Lockstep__Outline__FileSet *set;
  struct ARRAY_OF(struct name) names;
  ProtobufCBinaryData *file; // The one being read.
};

static const char *add_name(struct catalogue *catalogue, const char *scope,
                            ProtobufCBinaryData name, enum name_kind kind) {
  char *text = string_format("%s%s%.*s", scope, *scope ? "." : "", RPC_TEXT_ARGUMENTS(name));
  array_push(&catalogue->names, (struct name){text, kind, catalogue->file});
  return text;
}

static void add_members(struct catalogue *catalogue, const char *scope,
                        Lockstep__Outline__Member *const *members, size_t count) {
  for (size_t i = 0; i < count; i++) add_name(catalogue, scope, members[i]->name, NAME_OTHER);
}

// As in C, an enum's values belong to the scope around it.
static void add_enums(struct catalogue *catalogue, const char *scope,
                      Lockstep__Outline__Group *const *enums, size_t count) {
  for (size_t i = 0; i < count; i++) {
    add_name(catalogue, scope, enums[i]->name, NAME_OTHER);
    add_members(catalogue, scope, enums[i]->members, enums[i]->n_members);
  }
}

static void add_types(struct catalogue *catalogue, const char *scope,
                      Lockstep__Outline__Type *const *types, size_t count) {
  for (size_t i = 0; i < count; i++) {
    const char *name = add_name(catalogue, scope, types[i]->name, NAME_TYPE);
    add_members(catalogue, name, types[i]->fields, types[i]->n_fields);
    add_types(catalogue, name, types[i]->types, types[i]->n_types);
    add_enums(catalogue, name, types[i]->enums, types[i]->n_enums);
  }
}

static void add_file(struct catalogue *catalogue, ProtobufCBinaryData *packed) {
  Lockstep__Outline__File *file = lockstep__outline__file__unpack(NULL, packed->len, packed->data);
  char *package = string_format("%.*s", RPC_TEXT_ARGUMENTS(file->package));
  catalogue->file = packed;
  add_name(catalogue, "", file->name, NAME_FILE);
  add_types(catalogue, package, file->types, file->n_types);
  add_enums(catalogue, package, file->enums, file->n_enums);
  for (size_t i = 0; i < file->n_services; i++) {
    const Lockstep__Outline__Group *service = file->services[i];
    add_members(catalogue, add_name(catalogue, package, service->name, NAME_SERVICE),
                service->members, service->n_members);
  }
  free(package);
  rpc_message_free(file);
}

static void free_catalogue(void *context) {
  struct catalogue *catalogue = context;
  for (size_t i = 0; i < catalogue->names.count; i++) free(catalogue->names.items[i].text);
  array_free(&catalogue->names);
  rpc_message_free(catalogue->set);
  free(catalogue);
}

static const struct name *find(const struct catalogue *catalogue, ProtobufCBinaryData text) {
  for (size_t i = 0; i < catalogue->names.count; i++)
    if (rpc_text_is(text, catalogue->names.items[i].text)) return &catalogue->names.items[i];
  return NULL;
}

static void send_error(struct rpc_call *call, answer reply, enum rpc_code code, const char *why) {
  Grpc__Reflection__V1__ErrorResponse error = GRPC__REFLECTION__V1__ERROR_RESPONSE__INIT;
  error.error_code = code;
  error.error_message = rpc_text(why);
  reply.message_response_case = TELLS(ERROR_RESPONSE);
  reply.error_response = &error;
  rpc_call_send(call, &reply);
}

// No file imports another, so each is complete by itself.
static void send_file(struct rpc_call *call, answer reply, const struct name *name,
                      bool is_by_filename) {
  if (!name || (name->kind == NAME_FILE) != is_by_filename) {
    send_error(call, reply, RPC_NOT_FOUND, is_by_filename ? "no such file" : "no such symbol");
    return;
  }
  Grpc__Reflection__V1__FileDescriptorResponse files =
      GRPC__REFLECTION__V1__FILE_DESCRIPTOR_RESPONSE__INIT;
  files.file_descriptor_proto = name->file;
  files.n_file_descriptor_proto = 1;
  reply.message_response_case = TELLS(FILE_DESCRIPTOR_RESPONSE);
  reply.file_descriptor_response = &files;
  rpc_call_send(call, &reply);
}

static void send_extensions(struct rpc_call *call, answer reply, const struct name *name) {
  if (!name || name->kind != NAME_TYPE) {
    send_error(call, reply, RPC_NOT_FOUND, "no such message type");
    return;
  }
  Grpc__Reflection__V1__ExtensionNumberResponse none =
      GRPC__REFLECTION__V1__EXTENSION_NUMBER_RESPONSE__INIT;
  none.base_type_name = rpc_text(name->text);
  reply.message_response_case = TELLS(ALL_EXTENSION_NUMBERS_RESPONSE);
  reply.all_extension_numbers_response = &none;
  rpc_call_send(call, &reply);
}

static void send_services(struct rpc_call *call, answer reply, const struct catalogue *catalogue) {
  size_t name_count = catalogue->names.count;
  Grpc__Reflection__V1__ServiceResponse *services =
      NEW(Grpc__Reflection__V1__ServiceResponse, name_count);
  Grpc__Reflection__V1__ListServiceResponse list =
      GRPC__REFLECTION__V1__LIST_SERVICE_RESPONSE__INIT;
  list.service = NEW(Grpc__Reflection__V1__ServiceResponse *, name_count);
  for (size_t i = 0; i < name_count; i++) {
    if (catalogue->names.items[i].kind != NAME_SERVICE) continue;
    grpc__reflection__v1__service_response__init(&services[i]);
    services[i].name = rpc_text(catalogue->names.items[i].text);
    list.service[list.n_service++] = &services[i];
  }
  reply.message_response_case = TELLS(LIST_SERVICES_RESPONSE);
  reply.list_services_response = &list;
  rpc_call_send(call, &reply);
  free(list.service);
  free(services);
}

static void on_question(void *context, struct rpc_call *call, void *message) {
  const struct catalogue *catalogue = context;
  const question *request = message;
  answer reply = GRPC__REFLECTION__V1__SERVER_REFLECTION_RESPONSE__INIT;
  reply.valid_host = request->host;
  reply.original_request = message;
  switch (request->message_request_case) {
  case ASKS(LIST_SERVICES): send_services(call, reply, catalogue); break;
  case ASKS(FILE_BY_FILENAME):
    send_file(call, reply, find(catalogue, request->file_by_filename), true);
    break;
  case ASKS(FILE_CONTAINING_SYMBOL):
    send_file(call, reply, find(catalogue, request->file_containing_symbol), false);
    break;
  case ASKS(ALL_EXTENSION_NUMBERS_OF_TYPE):
    send_extensions(call, reply, find(catalogue, request->all_extension_numbers_of_type));
    break;
  case ASKS(FILE_CONTAINING_EXTENSION):
    send_error(call, reply, RPC_NOT_FOUND, "no message has extensions");
    break;
  default: send_error(call, reply, RPC_INVALID_ARGUMENT, "the request asks for nothing");
  }
  rpc_message_free(message);
}

#define METHOD(version)                                                                            \
  {                                                                                                \
    .path = "/grpc.reflection." version ".ServerReflection/ServerReflectionInfo",                  \
    .incoming = &grpc__reflection__v1__server_reflection_request__descriptor, .takes_turns = true, \
    .on_message = on_question                                                                      \
  }

void reflection_start(struct rpc_server *server) {
  static const struct rpc_method METHODS[] = {METHOD("v1"), METHOD("v1alpha")};
  struct catalogue *catalogue = NEW(struct catalogue, 1);
  catalogue->set = lockstep__outline__file_set__unpack(NULL, sizeof DESCRIPTORS, DESCRIPTORS);
  for (size_t i = 0; i < catalogue->set->n_files; i++)
    add_file(catalogue, &catalogue->set->files[i]);
  rpc_server_add(server, (struct rpc_service){.methods = METHODS,
                                              .method_count = COUNT_OF(METHODS),
                                              .context = catalogue,
                                              .free_context = free_catalogue,
                                              .is_standing = true});
}
