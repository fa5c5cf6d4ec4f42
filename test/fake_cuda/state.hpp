// The test driver's state. One lock guards all of it.
#pragma once

#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>
#include <unistd.h>

#include <array>
#include <bitset>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <string>
#include <thread>
#include <vector>

namespace fake {

inline const std::size_t host_page = static_cast<std::size_t>(getpagesize());
constexpr std::size_t page = 2 << 20, step = 512;
constexpr int device_count = 2;

constexpr std::size_t round_up(std::size_t value, std::size_t unit) { return (value + unit - 1) / unit * unit; }

using Stream = std::shared_ptr<CUstream_st>;

struct Work {
  std::vector<std::pair<Stream, std::size_t>> after;  // Each stream must have finished this many.
  std::function<void()> run;
};

}  // namespace fake

struct CUstream_st {
  CUcontext context = nullptr;
  bool is_blocking = true;
  std::deque<fake::Work> queue;
  std::size_t submitted = 0, finished = 0;
  bool has_worker = false;
  CUstreamCaptureStatus capture = CU_STREAM_CAPTURE_STATUS_NONE;
  CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
  std::thread::id capturing_thread;
};

struct CUctx_st {
  int device = 0;
  bool is_primary = false;
  bool is_alive = false;
  int retains = 0;
  unsigned long long id = 0;
  std::set<CUcontext> peers;  // Whose memory it can reach.
  fake::Stream legacy_stream;
  std::map<std::thread::id, fake::Stream> thread_streams;
  std::map<CUstream, fake::Stream> streams;
  std::map<CUdeviceptr, std::bitset<fake::page / fake::step>> shared_pages;
};

struct CUmemPoolHandle_st {
  int device;
};

struct CUevent_st {
  std::vector<std::pair<fake::Stream, std::size_t>> marks;
};

namespace fake {

struct Physical;

enum class Kind { plain, managed, pooled, mapped, imported, pinned, registered };

struct Allocation {
  Kind kind;
  CUdeviceptr base = 0;
  std::size_t size = 0;
  char* bytes = nullptr;  // Where the CPU finds its contents. A device address itself cannot be read.
  int device = 0;
  CUcontext context = nullptr;
  unsigned int flags = 0;
  unsigned long long buffer_id = 0;
  bool sync_memops = false;
  std::shared_ptr<Physical> physical = nullptr;

  bool is_host() const { return kind == Kind::pinned || kind == Kind::registered; }
};

struct Device {
  CUctx_st primary;
  CUmemPoolHandle_st default_pool{};
};

struct Physical {
  Physical(CUdeviceptr start, std::size_t length, const CUmemAllocationProp& asked);
  Physical(const Physical&) = delete;
  Physical& operator=(const Physical&) = delete;
  ~Physical();

  CUdeviceptr address;
  std::size_t size;
  CUmemAllocationProp properties;
};

struct State {
  std::mutex mutex;
  std::condition_variable_any progress;
  CUresult unusable = CUDA_ERROR_NOT_INITIALIZED;
  std::size_t total_bytes = 0;
  std::string missing_features;
  std::array<Device, device_count> devices;
  std::list<CUctx_st> created_contexts;  // Dead ones stay, so that a stale handle is an error and not a crash.
  std::map<CUdeviceptr, Allocation> allocations;
  std::map<CUarray, Allocation> arrays;
  unsigned long long last_context_id = 0, last_buffer_id = 0;
};

// Never destroyed: programs call the driver from their exit handlers.
State& state();

bool has_feature(std::string_view name);

struct Function {
  long calls = 0;
  int skip = 0, failures = 0;
  CUresult error = CUDA_SUCCESS;
};

Function& function_named(const char* symbol);

// Counts a call and says whether it is to fail. The lock is held.
CUresult begin_call(Function& function);

#define FAKE_TRY(call) \
  if (const CUresult error = (call); error != CUDA_SUCCESS) return error

#define FAKE_ENTER()                                                 \
  const std::lock_guard<std::mutex> entry_lock(fake::state().mutex); \
  static fake::Function& entry = fake::function_named(__func__);     \
  FAKE_TRY(fake::begin_call(entry))

// contexts.cpp
CUresult current_context(CUcontext& context);
std::vector<CUcontext> live_contexts();
CUresult check_device(CUdevice device);

// streams.cpp. Waiting lets go of the lock.
enum class NullStream { legacy, per_thread };
CUresult find_stream(CUstream handle, NullStream meaning, Stream& stream);
void submit(const Stream& stream, std::function<void()> run);
void wait_for(const Stream& stream);
void wait_for(CUcontext context);
void wait_for_users_of(CUcontext context);

// Fails, and invalidates the captures that forbid it, as a call that may wait for the device does.
CUresult check_not_capturing();

// heap.cpp
CUdeviceptr reserve_addresses(std::size_t size);
void release_addresses(CUdeviceptr address, std::size_t size);
std::size_t used_bytes(int device);  // By all processes that share the device.
CUdeviceptr take_pages(int device, std::size_t size);
void give_back_pages(int device, CUdeviceptr address, std::size_t size);
char* bytes_at(CUdeviceptr address);
int heap_descriptor();
std::size_t heap_offset(CUdeviceptr address);

// memory.cpp
Allocation& add_allocation(Allocation allocation);
Allocation* allocation_at(CUdeviceptr base);
Allocation* allocation_around(CUdeviceptr address);
void destroy_allocation(CUdeviceptr base);
void destroy_allocations_of(CUcontext context);

}  // namespace fake
