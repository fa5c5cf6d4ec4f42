// The C interface for programs that know us.
#include <hugefirst/hugefirst.h>
#include <sys/resource.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "gpu/pin_budget.hpp"
#include "hooks/chain.hpp"
#include "hooks/plugin_loader.hpp"
#include "hooks/plugin_rows.hpp"
#include "host/common/host_limit.hpp"
#include "host/malloc/allocator.hpp"
#include "host/medium/medium.hpp"
#include "os/machine.hpp"
#include "os/thread_exit.hpp"
#include "shim/cuda.hpp"
#include "shim/deliver.hpp"
#include "shim/libc/host_calls.hpp"
#include "shim/start.hpp"

using namespace hf;

namespace {

bool is_usable(std::uint32_t space) noexcept { return is_space(space) && ensure_started(); }

// The host's `off` is chosen once for a process.
bool is_choosable(Space space, Policy policy) noexcept {
  if (policy.value == HUGEFIRST_DEFAULT_POLICY) return true;
  return policy.is_valid() && (space != Space::host || !policy.is_off() || host::is_off);
}

// Or every other thread would stay off the fast path.
void end_host_scope() noexcept { hugefirst_set_thread_policy(HUGEFIRST_HOST, HUGEFIRST_DEFAULT_POLICY, nullptr); }

int describe_host(const void* address, hugefirst_block_info& info) noexcept {
  const Granule::Use use = page_map::use_of(address);
  if (release_chains::get_host(address, release_chains::Then::keep).is_foreign) {
    info.flags = HUGEFIRST_BLOCK_FROM_HOOK;
  } else if (const Granule* const granule = page_map::find_block(address)) {
    info.policy = granule->policy;
    info.flags = granule->flags;
  } else if (use == Granule::Use::block || (use == Granule::Use::none && !host::is_off) || address == nullptr ||
             (use == Granule::Use::medium && !medium::is_block(address))) {
    return HUGEFIRST_ERROR_UNKNOWN_BLOCK;
  } else if (use == Granule::Use::medium && medium::is_long(medium::Chunk::of(address))) {
    info.policy = config.policy(Space::host).value;
    info.flags = medium::is_huge(medium::Chunk::of(address).block()) ? HUGEFIRST_BLOCK_HUGE : 0;
  } else if (use == Granule::Use::huge_extent) {
    info.flags = HUGEFIRST_BLOCK_HUGE;
  }
  info.size = host_calls::usable_size(const_cast<void*>(address));
  return HUGEFIRST_OK;
}

}  // namespace

const char* hugefirst_version() { return HUGEFIRST_VERSION; }

const char* hugefirst_error_text(int error) {
  constexpr std::array texts = {"no error",
                                "out of memory",
                                "invalid argument",
                                "not the start of a live block in this space",
                                "no CUDA driver is loaded, or hugefirst was built without CUDA",
                                "the CUDA driver refused the call",
                                "interface version not supported",
                                "too many hooks",
                                "the device or its driver does not support dma-buf",
                                "the process is being traced already",
                                "the system refused; see errno"};
  return static_cast<std::size_t>(error) < texts.size() ? texts[static_cast<std::size_t>(error)] : "unknown error";
}

int hugefirst_parse_size(const char* text, uint64_t* bytes) {
  const auto size = text != nullptr ? parse_size(text) : std::nullopt;
  return deliver<std::uint64_t>(size ? HUGEFIRST_OK : HUGEFIRST_ERROR_INVALID_ARGUMENT, size.value_or(0), bytes,
                                sizeof *bytes);
}

int hugefirst_allocate(uint32_t space, size_t size, size_t alignment, uint32_t policy, void** address) {
  if (address == nullptr) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  *address = nullptr;
  if (!is_usable(space) || !is_choosable(Space{space}, Policy{policy}) || std::popcount(alignment) > 1) {
    return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  }
  hugefirst_request request =
      chain::request_for(Space{space}, size, std::max(alignment, heap::min_alignment), __builtin_return_address(0));
  if (policy != HUGEFIRST_DEFAULT_POLICY) {
    request.policy = policy;
    request.flags |= HUGEFIRST_REQUEST_OWN_POLICY;
  }
  return space == HUGEFIRST_HOST ? host_calls::allocate(request, *address) : cuda::allocate(request, *address);
}

int hugefirst_free(uint32_t space, void* address) {
  if (!is_usable(space)) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  if (address == nullptr) return HUGEFIRST_OK;
  if (space != HUGEFIRST_HOST) return cuda::release(Space{space}, address);
  hugefirst_block_info info{};
  const int status = describe_host(address, info);
  if (status == HUGEFIRST_OK) hugefirst_free_slow(address);
  return status;
}

int hugefirst_set_thread_policy(uint32_t space, uint32_t policy, uint32_t* previous) {
  if (!is_usable(space) || !is_choosable(Space{space}, Policy{policy})) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  std::optional<Policy>& scoped = hook_thread.scope_policy[Space{space}];
  const bool is_set = policy != HUGEFIRST_DEFAULT_POLICY;
  if (previous != nullptr) *previous = scoped.value_or(Policy{HUGEFIRST_DEFAULT_POLICY}).value;
  if (space == HUGEFIRST_HOST && is_set != scoped.has_value())
    is_set ? fast_path::enter_scope() : fast_path::leave_scope();
  if (space == HUGEFIRST_HOST) hook_thread.avoids_fast_path = is_set || hook_thread.has_left_hooks;
  if (space == HUGEFIRST_HOST && is_set && !scoped) ThreadExit<end_host_scope>::watch();
  scoped = is_set ? std::optional(Policy{policy}) : std::nullopt;
  return HUGEFIRST_OK;
}

int hugefirst_hook_register(const hugefirst_hook* hook) {
  return hook == nullptr || !ensure_started() ? HUGEFIRST_ERROR_INVALID_ARGUMENT : plugins::register_hook(*hook);
}

int hugefirst_hook_remove(const hugefirst_hook* hook) {
  return hook == nullptr || !ensure_started() ? HUGEFIRST_ERROR_INVALID_ARGUMENT : registry::remove(*hook);
}

int hugefirst_at_exit(void (*callback)(void* context), void* context, uint32_t flags) {
  const bool is_sound = callback != nullptr && (flags & ~std::uint32_t{HUGEFIRST_AT_QUICK_EXIT_TOO}) == 0;
  return is_sound && ensure_started() ? plugins::at_exit({callback, context, flags != 0})
                                      : HUGEFIRST_ERROR_INVALID_ARGUMENT;
}

int hugefirst_set_row(const char* label, uint64_t value, uint32_t kind) {
  if (label == nullptr || label[0] == '\0' || std::strlen(label) > max_label_bytes ||
      (kind & ~std::uint32_t{HUGEFIRST_ROW_BYTES | HUGEFIRST_ROW_HIGHEST}) != 0) {
    return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  }
  return plugin_rows::set({label, value, kind}) ? HUGEFIRST_OK : HUGEFIRST_ERROR_TOO_MANY_HOOKS;
}

int hugefirst_describe(uint32_t space, const void* address, hugefirst_block_info* info, size_t info_size) {
  if (!is_usable(space)) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  hugefirst_block_info found{};
  found.policy = HUGEFIRST_DEFAULT_POLICY;
  found.device = -1;
  const int status =
      space == HUGEFIRST_HOST ? describe_host(address, found) : cuda::describe(Space{space}, address, found);
  const auto residency =
      status == HUGEFIRST_OK && space != HUGEFIRST_DEVICE ? machine::measure(address, found.size) : std::nullopt;
  if (residency) {
    found.is_measured = 1;
    found.resident_bytes = std::min(residency->resident_bytes, found.size);
    found.huge_bytes = std::min(residency->huge_bytes, found.size);
  }
  return deliver(status, found, info, info_size);
}

int hugefirst_read_statistics(uint32_t space, hugefirst_statistics* statistics, size_t statistics_size) {
  if (!is_usable(space)) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  host::settle_counts();
  const PerCounter<std::uint64_t> counts = read_counters()[Space{space}];
  return deliver<hugefirst_statistics>(
      HUGEFIRST_OK,
      {counts[Counter::allocations], counts[Counter::peak_bytes], counts[Counter::live_bytes],
       counts[Counter::huge_requests], counts[Counter::huge_allocations], counts[Counter::fallbacks],
       counts[Counter::failures], counts[Counter::cache_hits]},
      statistics, statistics_size);
}

int hugefirst_query_limits(int device, hugefirst_limits* limits, size_t limits_size) {
  ensure_started();
  rlimit locked{};
  getrlimit(RLIMIT_MEMLOCK, &locked);
  hugefirst_limits found{};
  found.host_page_bytes = page_bytes;
  found.host_huge_page_bytes = huge_page_bytes;
  found.host_total_bytes = machine::memory_bytes();
  found.host_limit_bytes = host_budget.limit_bytes();
  found.host_used_bytes = host_budget.used_bytes();
  found.pin_limit_bytes = pin_budget::settling_limit_bytes();
  found.pin_used_bytes = pin_budget::budget.used_bytes();
  found.locked_limit_bytes = locked.rlim_cur;
  const int status = device == HUGEFIRST_NO_DEVICE ? HUGEFIRST_OK : cuda::query_limits(device, found);
  return deliver(status, found, limits, limits_size);
}

int hugefirst_export_dmabuf(const void* address, size_t size, hugefirst_dmabuf* dmabuf, size_t dmabuf_size) {
  ensure_started();
  // Checked first, since nobody could close a descriptor that was not delivered.
  const bool has_room = dmabuf != nullptr && dmabuf_size >= offsetof(hugefirst_dmabuf, descriptor) + sizeof(int32_t);
  if (!has_room || size == 0 || size > max_block_bytes) return HUGEFIRST_ERROR_INVALID_ARGUMENT;
  hugefirst_dmabuf made{};
  const int status = cuda::export_dmabuf(address, size, made);
  return deliver(status, made, dmabuf, dmabuf_size);
}
