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

// Counts the calls of dlclose, and the returns.
inline constinit std::atomic<std::uint32_t> closings = 0;

}  // namespace hf::loader
