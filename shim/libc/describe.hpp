// What a system call does to memory.
#pragma once

#include <optional>

#include "runtime/memory_call.hpp"
#include "shim/libc/system_call.hpp"

namespace hf {

// Nothing for one that touches no pages, or that the kernel is sure to refuse.
std::optional<MemoryCall> describe(const SystemCall& call) noexcept;

// For one that takes a list of ranges.
void describe_each(const SystemCall& call, void (*visit)(const MemoryCall&) noexcept) noexcept;

bool registers_for_faults(const SystemCall& call) noexcept;
bool opens_userfaultfd(const SystemCall& call) noexcept;

// After shmat, so that shmdt can be described.
void note_attached(Span pages) noexcept;

}  // namespace hf
