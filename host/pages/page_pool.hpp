// The pages of freed large blocks, kept for the next ones. Reusing them saves the kernel faulting and zeroing anew.
#pragma once

#include <atomic>
#include <cstddef>

#include "host/common/nodes.hpp"
#include "runtime/page_map.hpp"

namespace hf::page_pool {

using nodes::Owner;

// Whole granules. They stay charged to the host budget until they are unmapped.
struct Run {
  char* start = nullptr;
  std::size_t length = 0;
  Backing backing = Backing::normal;
  Owner owner = Owner::anybody;
};

// Keeps a run, and unmaps the oldest ones to stay within the pool's bound.
// An unverified one may have been changed by a system call that went past libc, and the kernel is asked about it.
enum class State : bool { like_new, unverified };
void put(Run run, State state = State::unverified) noexcept;

// Exactly this length, from the smallest run that has it; or an empty run.
Run take_whole(Backing backing, std::size_t length, Owner owner = Owner::anybody) noexcept;

// Up to this length, from the largest run.
Run take_part(Backing backing, std::size_t length, Owner owner = Owner::anybody) noexcept;

// Unmaps up to this many bytes, the oldest first. Returns how many.
std::size_t purge(std::size_t bytes) noexcept;

// The same, but counts only those that are surely resident.
std::size_t purge_resident(std::size_t bytes) noexcept;

// The same, but it stops where it would have to wait.
std::size_t purge_without_waiting(std::size_t bytes) noexcept;

std::size_t held_bytes() noexcept;
bool holds(std::uintptr_t address) noexcept;

// Unmaps as much as has lain in the pool all the time since the last call.
void purge_unneeded() noexcept;

// Maps, and if that gives null, once more with the pool's address space and hugetlb pages given back.
template <class Map>
auto map_or_make_room(Map map) noexcept {
  const auto start = map();
  return start == nullptr && purge(unlimited) != 0 ? map() : start;
}

}  // namespace hf::page_pool
