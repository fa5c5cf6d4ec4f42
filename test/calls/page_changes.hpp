// The lasting things that a program can do to a page of a block.
#pragma once

#include <span>

#include "test/calls/doors.hpp"

namespace test {

enum class Leaves { data, other_data, nothing_to_read };

struct PageChange {
  const char* kind;  // Changes of one kind share a scenario.
  const char* name;
  Leaves leaves;
  bool (*make)(const Door&, char* page);  // Returns false if the call failed.
};

std::span<const PageChange> page_changes();

// Makes the file, the shared segment and the pipe that some changes give the page to. Each then holds only 'A'.
void open_witnesses();
// Whether they still do.
bool are_witnesses_intact();

}  // namespace test
