// Putting the process's record where the command can read it: see core/process_record.hpp.
#pragma once

#include <sys/types.h>

#include <string_view>

#include "os/file.hpp"

namespace hf::record {

void start() noexcept;

// The parent goes on counting in the shared page, so the child starts from a copy that was taken before.
void prepare_fork() noexcept;
void restart_in_child() noexcept;

// Under `hugefirst run`. `text` follows the page.
void move_to_file(std::string_view text) noexcept;

// Once the statistics are written. It waits until the command has finished passing the record on, if it is doing so.
void remove_file() noexcept;

void note_ending(pid_t child, int wait_status) noexcept;

}  // namespace hf::record
