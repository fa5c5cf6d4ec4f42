// Looking at this process's memory through the kernel, which faults nothing in and cannot crash.
//
// Under an inherited seccomp filter this reads files in /proc: systemd's usual one, for example, kills for mincore.
#pragma once

#include <sys/uio.h>

#include <span>

#include "core/span.hpp"

namespace hf::os {

// Of whole pages. Pages that have only been read count too.
std::size_t resident_bytes(Span pages) noexcept;

// Copies the places one after another, up to the first that cannot be read. Returns how many bytes that makes.
std::size_t read_memory(std::span<const iovec> places, void* target) noexcept;

// Copies each source to its target, in order. Where a store would raise SIGBUS, as in a mapped file that has been
// truncated, it returns false instead. Under a seccomp filter that may forbid the call, these are plain stores.
bool write_memory(std::span<const iovec> sources, std::span<const iovec> targets) noexcept;

}  // namespace hf::os
