#include "runtime/fast_path_limit.hpp"

#include <algorithm>
#include <array>

#include "core/size.hpp"
#include "runtime/locks.hpp"

// Each on a cache line that is almost never written.
alignas(64) constinit std::atomic<std::size_t> hugefirst_malloc_limit = 0;
constinit std::atomic<std::size_t> hugefirst_sampled_limit = 0, hugefirst_counted_limit = 0;
alignas(64) constinit std::atomic<std::uintptr_t> hugefirst_free_mask = 0;

namespace hf::fast_path {

namespace {

constinit std::array<std::size_t, static_cast<std::size_t>(Reason::count)> limits = {unlimited, unlimited, unlimited};
constinit std::size_t scopes = 0, sampled_bytes = 0;
constinit bool is_open = false;
constinit Path path = Path::indirect;

void publish() noexcept {
  const std::size_t bytes = !is_open || scopes != 0 ? 0 : *std::ranges::min_element(limits);
  unchained_bytes = bytes;
  unhooked_bytes = !is_open || scopes != 0 ? 0 : limits[static_cast<std::size_t>(Reason::hooks)];
  hugefirst_counted_limit = path == Path::counted ? bytes : 0;
  hugefirst_malloc_limit = path == Path::direct ? bytes : 0;
  hugefirst_sampled_limit = path == Path::sampled ? std::min(bytes, sampled_bytes) : 0;
}

}  // namespace

void set_limit(Reason reason, std::size_t bytes) noexcept {
  const auto held = hold(Lock::fast_path_limit);
  limits[static_cast<std::size_t>(reason)] = bytes;
  publish();
}

void open(Path malloc_path, Path free_path, std::size_t sampling_limit_bytes) noexcept {
  const auto held = hold(Lock::fast_path_limit);
  if (!is_open || free_path != Path::direct) hugefirst_free_mask = free_path == Path::direct ? huge_page_bytes - 1 : 0;
  path = malloc_path;
  sampled_bytes = sampling_limit_bytes;
  is_open = true;
  publish();
}

void enter_scope() noexcept {
  const auto held = hold(Lock::fast_path_limit);
  ++scopes;
  publish();
}

void keep_scopes(std::size_t count) noexcept {
  if (scopes == count) return;
  scopes = count;
  publish();
}

void leave_scope() noexcept {
  const auto held = hold(Lock::fast_path_limit);
  HF_ASSERT(scopes != 0);
  --scopes;
  publish();
}

}  // namespace hf::fast_path
