/* The values that every part of hugefirst's C interface shares. Plain C99. */
#ifndef HUGEFIRST_TYPES_H
#define HUGEFIRST_TYPES_H

#include <stddef.h>
#include <stdint.h>

/* Raised when a struct or a function is added. A library accepts its own version and every earlier one. */
#define HUGEFIRST_INTERFACE_VERSION 2

#define HUGEFIRST_API __attribute__((visibility("default")))

/* Spaces. They are bits, so that a hook can ask for several. */
enum { HUGEFIRST_HOST = 1, HUGEFIRST_DEVICE = 2, HUGEFIRST_PINNED = 4 };

/* Policies. The low byte is an enumeration; the two bandwidth bits may be OR-ed in. */
enum {
  HUGEFIRST_HUGE_FIRST = 0,
  HUGEFIRST_HUGE_ONLY = 1,
  HUGEFIRST_NORMAL_ONLY = 2,
  HUGEFIRST_HUGE_FIRST_P2P = 3,
  HUGEFIRST_HUGE_ONLY_P2P = 4,
  HUGEFIRST_NORMAL_ONLY_P2P = 5,
  HUGEFIRST_AUTO = 0xfd,
  HUGEFIRST_OFF = 0xfe,
  HUGEFIRST_DEFAULT_POLICY = 0xff, /* As an argument: whatever the environment and the rules choose. */
  HUGEFIRST_LOW_BAND_WIDTH = 0x100,
  HUGEFIRST_HIGH_BAND_WIDTH = 0x1000
};

/* Results. hugefirst_error_text() words them. */
enum {
  HUGEFIRST_OK = 0,
  HUGEFIRST_ERROR_OUT_OF_MEMORY = 1,
  HUGEFIRST_ERROR_INVALID_ARGUMENT = 2,
  HUGEFIRST_ERROR_UNKNOWN_BLOCK = 3,
  HUGEFIRST_ERROR_NO_DRIVER = 4, /* No CUDA driver is loaded, or the library was built host-only. */
  HUGEFIRST_ERROR_DRIVER = 5,    /* The driver refused: no current context, a capture under way, a lost device. */
  HUGEFIRST_ERROR_VERSION = 6,
  HUGEFIRST_ERROR_TOO_MANY_HOOKS = 7,
  HUGEFIRST_ERROR_DMABUF_UNSUPPORTED = 8,
  HUGEFIRST_ERROR_TRACED_ALREADY = 9,
  HUGEFIRST_ERROR_SYSTEM = 10 /* errno has the cause. It is EPERM where the library is turned off. */
};

/* The kind of a plugin's row in the summary. A plain one is a count, and is added up over a job's processes. */
enum {
  HUGEFIRST_ROW_BYTES = 1,  /* It is shown as a size. */
  HUGEFIRST_ROW_HIGHEST = 2 /* A job shows the highest of its processes, as for a peak. */
};

/* What settling does with a range of host memory. */
enum {
  HUGEFIRST_SETTLE_PAGEABLE = 0, /* Nothing, or undoes the others. */
  HUGEFIRST_SETTLE_LOCK = 1,     /* Keeps its pages resident. */
  HUGEFIRST_SETTLE_PIN = 2       /* Page-locks it for devices, within the pin budget. */
};

/* What a block got. */
enum {
  HUGEFIRST_BLOCK_HUGE = 1,      /* It was placed on huge pages. */
  HUGEFIRST_BLOCK_FELL_BACK = 2, /* Its policy asked for huge pages, and there were none. */
  HUGEFIRST_BLOCK_P2P = 4,       /* It is aligned and marked as the _p2p policies promise. */
  HUGEFIRST_BLOCK_ZEROED = 8,    /* It holds zeros. */
  HUGEFIRST_BLOCK_FROM_HOOK = 16 /* A user's hook served it. */
};

#endif
