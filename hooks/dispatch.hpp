// One pass down the chain: what the built-in hooks need beyond the public request, which a user's hook may have copied.
#pragma once

#include <hugefirst/hook.h>

#include <cstdint>
#include <optional>

#include "core/placement.hpp"
#include "core/policy.hpp"
#include "core/settle.hpp"
#include "core/space.hpp"
#include "runtime/thread_state.hpp"

namespace hf {

struct AllocationCall;
struct ReleaseCall;

struct Dispatch {
  struct Arguments {
    const AllocationCall* allocation = nullptr;  // The intercepted CUDA call, for the hook that makes it.
    const ReleaseCall* release = nullptr;        // During an allocation: how to undo it.
    void* old_block = nullptr;                   // realloc: the allocator may resize this instead of making a block.
    std::optional<Settle> settle{};              // A rule's.
    Placement placement{};                       // The same.
    bool is_traced = false;
  };

  struct Progress {
    const void* found_caller = nullptr;             // Kept once the stack has been walked.
    const hugefirst_next* release_chain = nullptr;  // The way back for the block so far; null during a release.
    void* builtin_block = nullptr;                  // What the built-in hook gave.
    void* direct_block = nullptr;                   // The same, if it needs nothing but jemalloc's free.
    bool seen_by_users = false;
    bool has_releasing_hook = false;  // It may wrap or keep the new block, so that has to be another one.
  };

  struct Result {
    bool has_resized = false;
    bool was_cache_hit = false;
    bool is_untouched = false;  // The block is on fresh normal pages.
    std::uint32_t policy = 0;   // As the last hook to be called saw it.
    std::uint64_t serial = 0;   // Of virtual memory, whose handle may be used again while it lives.
  };

  Arguments arguments{};
  Progress progress{};
  Result result{};
};

struct HookThread {
  Dispatch* dispatch = nullptr;   // Valid while a hook runs.
  bool avoids_fast_path = false;  // It has a host policy of its own, or has left the hooks.
  bool has_left_hooks = false;    // The hooks' thread_local objects are destroyed.
  int driver_error = 0;           // The driver's last refusal during this call, which hooks cannot pass up.
  PerSpace<std::optional<Policy>> scope_policy{};
};

[[gnu::tls_model("initial-exec")]] inline constinit thread_local HookThread hook_thread;

// Around any code of a hook's.
class DispatchScope {
 public:
  explicit DispatchScope(Dispatch& dispatch) noexcept { hook_thread.dispatch = &dispatch; }
  DispatchScope(const DispatchScope&) = delete;
  DispatchScope& operator=(const DispatchScope&) = delete;
  ~DispatchScope() { hook_thread.dispatch = outer_; }

 private:
  ReentrancyGuard guard_;
  Dispatch* outer_ = hook_thread.dispatch;
};

}  // namespace hf
