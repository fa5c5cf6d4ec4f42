// Where the library's messages go. A program may close descriptor 2, and its next data file then has that number, so
// we write only to the file that was there when the process began.
#pragma once

#include <string_view>

#include <sys/stat.h>

namespace hf::os::standard_error {

// At start-up. Until then, descriptor 2 is taken as it is.
void remember() noexcept;

bool is(const struct stat& file) noexcept;
bool is_at(int descriptor) noexcept;

// A line that is dropped if the stream has gone, or if it is a full pipe, for which malloc must not wait.
void write_warning(std::string_view line) noexcept;

}  // namespace hf::os::standard_error
