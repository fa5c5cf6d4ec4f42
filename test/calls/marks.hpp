// What the kernel says was done to some pages.
#pragma once

#include <cstddef>
#include <string>

namespace test {

// Words for each way in which the pages differ from fresh, private, writable memory, such as "r--p", "dc", "file" or
// "hole". Advice on huge pages is left out, since giving that is the library's job. It uses only small blocks.
std::string marks_on(const void* address, std::size_t size);

}  // namespace test
