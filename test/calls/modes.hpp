// The settings under which the promises have to hold.
#pragma once

#include "test/calls/watch.hpp"
#include "test/harness/scenario.hpp"

namespace test {

// Without the preload, each of the library's heaps, and then with statistics and each kind of trace.
Settings each_mode();
// Where the heap matters most, and a run is dear.
Settings each_heap();
// Where the heap does not matter: the default policy and auto, alone and with statistics or a trace.
Settings each_observer();

// The settings of this process, for run or run_helper.
std::string own_settings();

// Skips if this machine cannot serve the policy, and starts the watch.
void begin_scenario();

// glibc gives a large block pages of its own only if its heap has no room, and raises the size from which it does
// whenever such a block is freed. This makes it do so for every block of 128 KiB or more.
void fix_glibc_threshold();

#define WATCHED_SCENARIO(name, ...) \
  static void name##_body();        \
  SCENARIO(name, __VA_ARGS__) {     \
    test::begin_scenario();         \
    name##_body();                  \
  }                                 \
  static void name##_body()

}  // namespace test
