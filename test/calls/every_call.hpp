// One use of each call that the library intercepts, but for the malloc family. None allocates under glibc.
#pragma once

#include <span>

#include "test/calls/doors.hpp"

namespace test {

// What a call needs under glibc, and so where it may be made.
enum class Needs {
  nothing,      // Any thread or signal handler may make it at any time, and jump out of it.
  loader,       // It takes the loader's lock.
  one_caller,   // It moves the break or signals every thread, so only one thread may be making such calls.
  idle_threads  // For a moment it changes the answers that other threads would get.
};

struct Call {
  const char* name;
  Needs needs;
  bool (*make)(const Door&);  // Returns whether the answers were right.
};

std::span<const Call> every_call();

// Makes it as a step of the watch.
void make_watched(const Call& call, const Door& door);

// Allocates, writes, grows and frees blocks of each heap, and enough for statistics to be taken and memory to lie idle.
void use_the_heaps();

}  // namespace test
