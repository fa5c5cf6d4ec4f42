/* For programs that know hugefirst. Plain C99. See docs/api.md.
 *
 * Functions return HUGEFIRST_OK or an error, unless they say otherwise. Those that fill a struct take its size, because
 * later versions add fields at the end. */
#ifndef HUGEFIRST_HUGEFIRST_H
#define HUGEFIRST_HUGEFIRST_H

#include "hook.h"
#include "types.h"

#ifdef __cplusplus
extern "C" {
#endif

HUGEFIRST_API const char* hugefirst_version(void);
HUGEFIRST_API const char* hugefirst_error_text(int error);

/* Reads a size as the options do: "200M", "1.5 GiB". */
HUGEFIRST_API int hugefirst_parse_size(const char* text, uint64_t* bytes);

/* An alignment of 0 means the space's usual one. Device and pinned memory need a current CUDA context. */
HUGEFIRST_API int hugefirst_allocate(uint32_t space, size_t size, size_t alignment, uint32_t policy, void** address);
HUGEFIRST_API int hugefirst_free(uint32_t space, void* address);

/* Sets the calling thread's policy for one space, until it is set to HUGEFIRST_DEFAULT_POLICY. `previous` may be NULL.
 */
HUGEFIRST_API int hugefirst_set_thread_policy(uint32_t space, uint32_t policy, uint32_t* previous);

typedef struct hugefirst_block_info {
  size_t size;           /* Usable bytes. */
  size_t resident_bytes; /* Host and pinned memory, by the kernel's word, if is_measured. */
  size_t huge_bytes;
  uint32_t is_measured;
  uint32_t policy; /* As asked. HUGEFIRST_DEFAULT_POLICY where none is kept: small host blocks, and those of hooks. */
  uint32_t flags;  /* HUGEFIRST_BLOCK_*: as achieved. */
  int32_t device;  /* -1 for host memory. */
} hugefirst_block_info;

/* What a live block got. The address must be the block's start. */
HUGEFIRST_API int hugefirst_describe(uint32_t space, const void* address, hugefirst_block_info* info, size_t info_size);

/* The fields are the keys of the statistics file. Host blocks up to 1 MiB are counted only under HUGEFIRST_STATS. */
typedef struct hugefirst_statistics {
  uint64_t allocations;
  uint64_t peak_bytes;
  uint64_t live_bytes;
  uint64_t huge_requests;
  uint64_t huge_allocations;
  uint64_t fallbacks;
  uint64_t failures;
  uint64_t cache_hits;
} hugefirst_statistics;

HUGEFIRST_API int hugefirst_read_statistics(uint32_t space, hugefirst_statistics* statistics, size_t statistics_size);

/* Fixes a filled range in memory: all or part of a host block above 1 MiB, or memory that the program mapped itself,
 * which it has to settle pageable again before unmapping it. Returns the HUGEFIRST_SETTLE_* that was achieved, which
 * may be less than was asked for, or minus an error. Pinning uses the calling thread's CUDA context. */
HUGEFIRST_API int hugefirst_settle(void* address, size_t size, uint32_t action);

/* The same on a thread of its own. Wait exactly once, before freeing the range; the wait returns what was achieved. */
typedef struct hugefirst_settling hugefirst_settling;
HUGEFIRST_API int hugefirst_settle_async(void* address, size_t size, uint32_t action, hugefirst_settling** settling);
HUGEFIRST_API int hugefirst_settle_wait(hugefirst_settling* settling);

#define HUGEFIRST_UNLIMITED UINT64_MAX
#define HUGEFIRST_NO_DEVICE (-1)

typedef struct hugefirst_limits {
  uint64_t host_page_bytes;
  uint64_t host_huge_page_bytes;
  uint64_t host_total_bytes;   /* RAM, or the cgroup's limit if that is lower. */
  uint64_t host_limit_bytes;   /* HUGEFIRST_HOST_LIMIT, or HUGEFIRST_UNLIMITED. */
  uint64_t host_used_bytes;    /* Charged against it. Without a limit, small blocks are left out. */
  uint64_t pin_limit_bytes;    /* HUGEFIRST_PIN_LIMIT, or else the quarter of the total that settling may pin. */
  uint64_t pin_used_bytes;     /* Page-locked for devices, cached blocks included. */
  uint64_t locked_limit_bytes; /* The soft RLIMIT_MEMLOCK, or HUGEFIRST_UNLIMITED. */

  /* The rest is zero for HUGEFIRST_NO_DEVICE. */
  uint64_t device_page_bytes;
  uint64_t device_p2p_page_bytes;
  uint64_t device_min_granularity_bytes; /* Of the virtual-memory API; 0 without it. */
  uint64_t device_recommended_granularity_bytes;
  uint64_t device_total_bytes;
  uint64_t device_reserved_bytes; /* HUGEFIRST_DEVICE_RESERVE */
  uint64_t device_usable_bytes;   /* The total less the reserve, or HUGEFIRST_DEVICE_LIMIT if that is lower. */
  uint64_t device_used_bytes;     /* This process's live blocks. */
  uint64_t device_cached_bytes;
  uint64_t device_peers; /* Bit n is set if this device can access device n. */
  uint32_t device_supports_rdma;
  uint32_t device_supports_dmabuf;
} hugefirst_limits;

/* A device needs cuInit to have been called, and no context. */
HUGEFIRST_API int hugefirst_query_limits(int device, hugefirst_limits* limits, size_t limits_size);

/* The arguments of ibv_reg_dmabuf_mr. The caller closes the descriptor. */
typedef struct hugefirst_dmabuf {
  uint64_t offset; /* Where the range starts in the dma-buf, which is made of whole host pages. */
  uint64_t length;
  int32_t descriptor;
} hugefirst_dmabuf;

/* HUGEFIRST_ERROR_DMABUF_UNSUPPORTED means that the device or the driver has no dma-buf: use nvidia-peermem. */
HUGEFIRST_API int hugefirst_export_dmabuf(const void* address, size_t size, hugefirst_dmabuf* dmabuf,
                                          size_t dmabuf_size);

#define HUGEFIRST_MAX_NAME_BYTES 255
#define HUGEFIRST_MAX_DEVICES 64

/* A named stretch of a program, which a trace shows. Regions may nest and overlap, and any thread may end one. */
typedef struct hugefirst_region hugefirst_region;

/* Of the whole process, from what it held when the region began. */
typedef struct hugefirst_change {
  uint64_t peak_bytes;  /* The most that it held on top of that. */
  int64_t growth_bytes; /* What it holds on top of that now. */
} hugefirst_change;

typedef struct hugefirst_region_figures {
  hugefirst_change host;                           /* With pinned memory. */
  hugefirst_change devices[HUGEFIRST_MAX_DEVICES]; /* By ordinal. PyTorch's idle reserve does not count. */
} hugefirst_region_figures;

/* hugefirst/mark.h has a form that needs no library. Ending a region frees it, and there `figures` may be NULL. */
HUGEFIRST_API int hugefirst_region_begin(const char* name, hugefirst_region** region);
HUGEFIRST_API int hugefirst_region_read(const hugefirst_region* region, hugefirst_region_figures* figures,
                                        size_t figures_size);
HUGEFIRST_API int hugefirst_region_end(hugefirst_region* region, hugefirst_region_figures* figures,
                                       size_t figures_size);

/* Records a trace of this process from now on, in a folder whose path starts with a slash. Children that it forks
 * record too. Only a trace that began so can be ended. */
HUGEFIRST_API int hugefirst_trace_begin(const char* folder);
HUGEFIRST_API int hugefirst_trace_end(void);

/* The file to which this process records, whoever asked for that; empty if there is none. */
HUGEFIRST_API int hugefirst_trace_path(char* path, size_t path_size);

#ifdef __cplusplus
}
#endif

#endif
