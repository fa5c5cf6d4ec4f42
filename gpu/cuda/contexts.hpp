// The program's CUDA contexts, and which of them can reach each other's memory.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "gpu/context.hpp"
#include "gpu/cuda/driver.hpp"

namespace hf {

// Makes a context current for a scope.
class UsingContext {
 public:
  explicit UsingContext(void* context) noexcept;
  UsingContext(const UsingContext&) = delete;
  UsingContext& operator=(const UsingContext&) = delete;
  ~UsingContext();

  CUresult result() const noexcept { return result_; }

 private:
  CUresult result_ = CUDA_SUCCESS;
  bool is_pushed_ = false;
};

namespace contexts {

// Called when a context is found to be gone, with no lock held. Set at start-up.
using OnGone = void (*)(const Context&) noexcept;
inline constinit OnGone on_gone = nullptr;

enum class Role { primary, other };

// Learns of a context if it is new. An empty Context if the driver does not accept the handle.
Context identify(CUcontext handle, Role role = Role::other) noexcept;
Context current() noexcept;
Context of_stream(CUstream explicit_stream) noexcept;

Context find(CUcontext handle) noexcept;
Context find_primary(int device) noexcept;
void forget(const Context& context) noexcept;
bool any_known() noexcept;
inline constinit std::atomic<bool> spans_devices = false;

// Follows the program's retains of a primary context. Returns how many are left, as far as we have seen.
int count_retains(const Context& context, int step) noexcept;

class List {
 public:
  static constexpr std::size_t capacity = 128;

  void add(const Context& context) noexcept {
    if (size_ < capacity) items_[size_] = {context.handle, context.id, context.device};
    ++size_;
  }
  void mark_incomplete() noexcept { is_missing_some_ = true; }
  bool is_complete() const noexcept { return size_ <= capacity && !is_missing_some_; }

  template <class Visit>
  void for_each(Visit visit) const noexcept {
    for (std::size_t i = 0; i < size_ && i < capacity; ++i) {
      visit(Context{items_[i].handle, items_[i].id, items_[i].device});
    }
  }

 private:
  struct Item {  // Unlike a Context, costs nothing until it is used.
    void* handle;
    std::uint64_t id;
    int device;
  };
  std::array<Item, capacity> items_;
  std::size_t size_ = 0;
  bool is_missing_some_ = false;
};

void list_all(List& list) noexcept;

// Who has enabled one context's access to another's memory.
struct Access {
  bool by_program = false;
  bool by_us = false;
  bool was_tried = false;  // By us, whatever came of it.
};

Access access(const Context& from, const Context& to) noexcept;
void set_access(const Context& from, const Context& to, Access access) noexcept;

// Those linked to it in either direction.
void list_peers(const Context& context, List& peers) noexcept;

}  // namespace contexts
}  // namespace hf
