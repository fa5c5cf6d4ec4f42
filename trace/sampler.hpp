// Which host blocks are recorded, and so which frees.
#pragma once

#include <cstddef>
#include <cstdint>

// shim/arch/ counts this down.
extern "C" [[gnu::tls_model("initial-exec"),
             gnu::visibility("hidden")]] constinit thread_local std::size_t hugefirst_bytes_to_sample;

namespace hf::trace::sampler {

// Blocks below this size are sampled. It is 0 where every call is recorded.
inline constinit std::size_t limit_bytes = 0;

void start() noexcept;

// Or all the workers of one parent would sample the same calls.
void restart_in_child() noexcept;

bool choose_at_end_of_gap(std::size_t size) noexcept;

inline bool chooses(std::size_t size) noexcept {
  if (size >= limit_bytes) return true;
  if (size > hugefirst_bytes_to_sample) return choose_at_end_of_gap(size);
  hugefirst_bytes_to_sample -= size;
  return false;
}

// What to align a chosen block to, so that free() can tell nearly all others from it by the pointer alone.
inline constinit std::size_t alignment = 1;

// False without memory.
[[nodiscard]] bool mark(const void* block) noexcept;

// Whether the block was marked, which it then no longer is.
bool unmark(const void* block) noexcept;

}  // namespace hf::trace::sampler
