/* Hooks: watch, rewrite, refuse or serve a program's allocations. Plain C99. See docs/guides/hooks.md. */
#ifndef HUGEFIRST_HOOK_H
#define HUGEFIRST_HOOK_H

#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The kind of call behind a request. Later versions may add kinds. */
enum {
  HUGEFIRST_CALL_PLAIN = 0, /* The malloc family, cuMemAlloc, cuMemAllocPitch, cuMemHostAlloc, cuMemAllocHost. */
  HUGEFIRST_CALL_MANAGED = 1,
  HUGEFIRST_CALL_ASYNC = 2,
  HUGEFIRST_CALL_POOL = 3,
  HUGEFIRST_CALL_VIRTUAL = 4, /* cuMemCreate: the block's address is the handle. */
  HUGEFIRST_CALL_ARRAY = 5,   /* The block's address is the handle. */
  HUGEFIRST_CALL_REGISTER = 6 /* cuMemHostRegister */
};

enum {
  HUGEFIRST_REQUEST_ZEROED = 1,    /* calloc. The library clears a block that is not marked as zeroed. */
  HUGEFIRST_REQUEST_OWN_POLICY = 2 /* The program chose the policy itself, so rules leave it alone. */
};

/* The library owns requests and blocks, and later versions add fields at their ends: change them in place. */
typedef struct hugefirst_request {
  size_t size;        /* A hook may raise it. */
  size_t alignment;   /* A power of two. A hook may raise it. */
  uint32_t policy;    /* A hook may change it. */
  uint32_t space;     /* HUGEFIRST_HOST, HUGEFIRST_DEVICE or HUGEFIRST_PINNED */
  uint32_t call;      /* HUGEFIRST_CALL_* */
  uint32_t flags;     /* HUGEFIRST_REQUEST_* */
  int32_t device;     /* The CUDA ordinal; -1 for host memory and where no context is current. */
  void* stream;       /* The CUstream of a stream-ordered call. */
  const void* caller; /* The return address of the intercepted call. See also hugefirst_caller(). */
} hugefirst_request;

typedef struct hugefirst_block {
  void* address;  /* A hook that serves a request sets this, */
  size_t size;    /* and this too, if more bytes are usable than were asked for. */
  uint32_t space; /* As in the request. */
  uint32_t flags; /* HUGEFIRST_BLOCK_*; set on allocation only. */
} hugefirst_block;

/* The rest of the chain. Valid only during the callback that receives it. */
typedef struct hugefirst_next hugefirst_next;

enum {
  /* Also see the kinds of call that only the driver can serve. They can be watched and refused. */
  HUGEFIRST_HOOK_ALL_CALLS = 1
};

typedef struct hugefirst_hook {
  uint32_t version; /* HUGEFIRST_INTERFACE_VERSION, which also tells the library how long this struct is. */
  uint32_t spaces;  /* The spaces to see, OR-ed together. */
  size_t min_size;  /* The smallest request to see. */
  /* Returns HUGEFIRST_OK with the block filled in, or an error to make the program's call fail. */
  int (*allocate)(void* context, hugefirst_request* request, hugefirst_block* block, const hugefirst_next* next);
  /* Called when a block that allocate() returned is freed. May be NULL in a hook that serves nothing. */
  void (*release)(void* context, hugefirst_block* block, const hugefirst_next* next);
  void* context;     /* Handed to both. It has to outlive the hook's last block. */
  const char* match; /* Optional conditions, written as in a rule: "size<=4M caller=libfoo.so*". Copied. */
  uint32_t flags;    /* HUGEFIRST_HOOK_* */
} hugefirst_hook;

/* Adds a copy of the hook behind those already there. Safe while other threads allocate. */
HUGEFIRST_API int hugefirst_hook_register(const hugefirst_hook* hook);

/* Removes the hook with the same fields. Its blocks still return to it, and calls under way still finish. */
HUGEFIRST_API int hugefirst_hook_remove(const hugefirst_hook* hook);

HUGEFIRST_API int hugefirst_next_allocate(const hugefirst_next* next, hugefirst_request* request,
                                          hugefirst_block* block);
HUGEFIRST_API void hugefirst_next_release(const hugefirst_next* next, hugefirst_block* block);

/* Inside release(), for a hook that serves some requests and passes others on: whether this block came from `next`. */
HUGEFIRST_API int hugefirst_next_has_block(const hugefirst_next* next);

/* Inside allocate(): the first return address outside libc, the C++ and CUDA runtimes, and the hooks. */
HUGEFIRST_API const void* hugefirst_caller(const hugefirst_request* request);

enum {
  /* Also at _exit, by which shells and Python's workers end. A signal handler may call that, so the callback has to be
   * safe in one: hugefirst_set_row() is, and stdio and locks are not. */
  HUGEFIRST_AT_QUICK_EXIT_TOO = 1
};

/* Has a function called once when the process exits: after the last call of a hook, and before the summary and the
 * destructors of the plugin's objects. A process can have 64. */
HUGEFIRST_API int hugefirst_at_exit(void (*callback)(void* context), void* context, uint32_t flags);

/* Adds a row to the summary and the statistics file, or changes the value of the one with this label. `kind` is 0 or
 * HUGEFIRST_ROW_*. A process can have 32, with labels of up to 63 bytes. In a forked child they start from 0. */
HUGEFIRST_API int hugefirst_set_row(const char* label, uint64_t value, uint32_t kind);

/* What HUGEFIRST_HOOKS looks for in a plugin. argv[0] is its name. start() returns NULL, or why it cannot start. */
typedef struct hugefirst_plugin_entry {
  uint32_t version;
  const char* (*start)(int argc, char** argv);
} hugefirst_plugin_entry;

extern HUGEFIRST_API const hugefirst_plugin_entry hugefirst_plugin;

#define HUGEFIRST_PLUGIN(start) const hugefirst_plugin_entry hugefirst_plugin = {HUGEFIRST_INTERFACE_VERSION, start}

#ifdef __cplusplus
}
#endif

#endif
