// The module that holds an address. It takes no lock, since a holder of the loader's may be waiting for one of ours.
#pragma once

#include <link.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>

#include "core/span.hpp"

namespace hf::loader {

struct Module {
  Span span;
  const link_map* map;
  const void* unwind_index;  // Its .eh_frame_hdr, if it has one.
};

// Nothing for generated code. Before glibc 2.35, also nothing in another namespace, or while a module is being
// unmapped.
std::optional<Module> module_of(const void* address) noexcept;

// Empty if they are not mapped.
std::span<const ElfW(Phdr)> segments_of(const Module& module) noexcept;

std::span<const ElfW(Phdr)> segments_of(const link_map& module) noexcept;

// Whether this is the loader's own record of a module, whatever the pointer.
bool is_real(const link_map* module) noexcept;

// While one is true, no dlclose is under way. It does not wait, and has to be made with signals blocked.
class [[nodiscard]] ListReader {
 public:
  ListReader() noexcept;
  ListReader(const ListReader&) = delete;
  ListReader& operator=(const ListReader&) = delete;
  ~ListReader();

  explicit operator bool() const noexcept { return may_read_; }

 private:
  bool may_read_;
};

// Around dlclose. It waits for the readers, as glibc's dlclose waits for a dlsym.
class [[nodiscard]] Closing {
 public:
  Closing() noexcept;
  Closing(const Closing&) = delete;
  Closing& operator=(const Closing&) = delete;
  ~Closing();
};

// In a forked child.
void forget_other_threads() noexcept;

}  // namespace hf::loader
