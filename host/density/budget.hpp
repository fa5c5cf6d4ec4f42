// The bound on what we hold and glibc would not: the charges, and idle memory.
//
// That is 24 MiB and a twelfth of the process's peak, by the kernel's count. Two things may go beyond it, since they
// cannot raise the peak and make way as soon as the process needs more: freed pages that were resident already, and
// advice for as much as the process is below its peak.
#pragma once

#include <chrono>
#include <cstddef>

#include "core/size.hpp"
#include "os/memory_supply.hpp"

namespace hf::density::budget {

using Time = std::chrono::nanoseconds;

std::size_t size_bytes() noexcept;

// For guesses in shared memory, which cannot be withdrawn. A release wraps around.
void charge_shared(std::size_t bytes) noexcept;

// What those and the charges leave of it.
std::size_t room_bytes() noexcept;

// All that we hold has to stay below this, because the cgroup or the machine has no more to spare.
std::size_t cap_bytes() noexcept;

// How much may be advised now.
std::size_t advisable_bytes() noexcept;

// For new advice, and for other new memory. Each returns how much of it the process had room for below its peak.
std::size_t take_headroom(std::size_t bytes) noexcept;
std::size_t note_growth(std::size_t bytes) noexcept;

// Reads the kernel's count, and returns by how much the process has passed its last peak.
std::size_t measure_process() noexcept;
std::size_t resident_bytes() noexcept;

// The count is read only when it matters, and may have changed.
void note_resident_change() noexcept;
bool may_have_changed() noexcept;

// Reads what the cgroup and the machine have to spare, and whether the job has had to wait for memory.
void measure_supply(Time now) noexcept;
bool knows_supply() noexcept;

// The part of `cap_bytes` that one supply leads to, for a process with so much memory of its own.
std::size_t cap_for(const machine::Supply& supply, std::size_t own_bytes) noexcept;

// Whether advice has stopped, because faults on advised memory have been waiting for compaction.
bool is_resting() noexcept;
bool has_ever_rested() noexcept;

void restart_in_child() noexcept;

}  // namespace hf::density::budget
