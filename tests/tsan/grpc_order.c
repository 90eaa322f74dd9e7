// The system's gRPC is not instrumented, so ThreadSanitizer cannot see that an operation's start
// comes before its completion. These wrappers tell it that, through the operation's tag.
#ifdef __SANITIZE_THREAD__
#include <grpc/grpc.h>
#include <sanitizer/tsan_interface.h>

#define WRAP(function) __typeof__(function) __real_##function, __wrap_##function

WRAP(grpc_call_start_batch);
grpc_call_error __wrap_grpc_call_start_batch(grpc_call *call, const grpc_op *ops, size_t op_count,
                                             void *tag, void *reserved) {
  __tsan_release(tag);
  return __real_grpc_call_start_batch(call, ops, op_count, tag, reserved);
}

WRAP(grpc_server_request_call);
grpc_call_error __wrap_grpc_server_request_call(grpc_server *server, grpc_call **call,
                                                grpc_call_details *details,
                                                grpc_metadata_array *headers,
                                                grpc_completion_queue *call_queue,
                                                grpc_completion_queue *queue, void *tag) {
  __tsan_release(tag);
  return __real_grpc_server_request_call(server, call, details, headers, call_queue, queue, tag);
}

WRAP(grpc_server_shutdown_and_notify);
void __wrap_grpc_server_shutdown_and_notify(grpc_server *server, grpc_completion_queue *queue,
                                            void *tag) {
  __tsan_release(tag);
  __real_grpc_server_shutdown_and_notify(server, queue, tag);
}

WRAP(grpc_completion_queue_next);
grpc_event __wrap_grpc_completion_queue_next(grpc_completion_queue *queue, gpr_timespec deadline,
                                             void *reserved) {
  grpc_event event = __real_grpc_completion_queue_next(queue, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) __tsan_acquire(event.tag);
  return event;
}
#endif
