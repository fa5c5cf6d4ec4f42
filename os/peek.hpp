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

}  // namespace hf::os
