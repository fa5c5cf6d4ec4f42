#include "test/calls/marks.hpp"

#include <fcntl.h>

#include <algorithm>
#include <cstdio>
#include <set>

#include "test/calls/doors.hpp"

namespace test {
namespace {

// Reads line by line without allocating, which would disturb the heap that is being judged.
template <class Visit>
void each_line_of_smaps(Visit wants_more) {
  const int file = open("/proc/self/smaps", O_RDONLY | O_CLOEXEC);
  CHECK(file >= 0);
  char text[8192];
  std::size_t held = 0;
  bool goes_on = true;
  for (ssize_t got = 0; goes_on && (got = read(file, text + held, sizeof text - held)) > 0;) {
    char *line = text, *const end = text + held + got;
    for (char* stop = nullptr; goes_on && (stop = std::find(line, end, '\n')) != end; line = stop + 1) {
      *stop = 0;
      goes_on = wants_more(line);
    }
    held = static_cast<std::size_t>(end - line);
    std::memmove(text, line, held);
  }
  close(file);
}

}  // namespace

std::string marks_on(const void* address, std::size_t size) {
  const auto start = reinterpret_cast<std::uintptr_t>(address), end = start + size;
  std::uintptr_t covered = start;
  std::set<std::string> marks;
  bool is_inside = false;
  each_line_of_smaps([&](const char* line) {
    std::uintptr_t low = 0, high = 0;
    unsigned long inode = 0, key = 0;
    char access[5] = "";
    const bool is_field = *line >= 'A' && *line <= 'Z';
    if (!is_field && std::sscanf(line, "%lx-%lx %4s %*s %*s %lu", &low, &high, access, &inode) == 4) {
      is_inside = low < end && high > start;
      if (!is_inside) return low < end;
      if (low > covered) marks.insert("hole");
      covered = high;
      if (std::strcmp(access, "rw-p") != 0) marks.insert(access);
      if (inode != 0) marks.insert("file");
      if (std::strstr(line, "[anon:test]") != nullptr) marks.insert("named");
    } else if (is_inside && std::sscanf(line, "ProtectionKey: %lu", &key) == 1) {
      if (key != 0) marks.insert("key");
    } else if (is_inside && std::string_view(line).starts_with("VmFlags:")) {
      // proc(5) explains these.
      for (const char* const flag : {" dc", " wf", " dd", " lo", " lf", " um", " uw", " sl", " sr", " rr", " mg"}) {
        if (std::strstr(line, flag) != nullptr) marks.insert(flag + 1);
      }
    }
    return true;
  });
  if (covered < end) marks.insert("hole");
  std::string words;
  for (const std::string& mark : marks) words += (words.empty() ? "" : " ") + mark;
  return words;
}

}  // namespace test
