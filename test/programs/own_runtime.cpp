// Replaces only plain new and delete, and says which C++ runtime it has. The other forms must reach the replacement.
#include <link.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <new>

namespace {

constexpr std::size_t header_bytes = 16;
int news = 0, deletes = 0;
const char* runtime = "none";

}  // namespace

// The header makes a block that bypasses either half crash.
void* operator new(std::size_t size) {
  char* const block = static_cast<char*>(std::malloc(size + header_bytes));
  if (block == nullptr) throw std::bad_alloc();
  ++news;
  return block + header_bytes;
}

void operator delete(void* block) noexcept {
  ++deletes;
  std::free(static_cast<char*>(block) - header_bytes);
}

int main(int argc, char** /*argv*/) {
  const auto size = static_cast<std::size_t>(argc) << 22U;
  operator delete(operator new(size), size);
  operator delete[](operator new[](10));
  operator delete(operator new(size, std::nothrow), std::nothrow);
  std::printf("replaced new: %d, deletes: %d", news, deletes);
  try {
    operator delete[](operator new[](size << 30U));
  } catch (const std::bad_alloc&) {
    std::printf(", caught bad_alloc");
  }
  dl_iterate_phdr(
      [](dl_phdr_info* module, std::size_t, void*) {
        if (std::strstr(module->dlpi_name, "libstdc++") != nullptr) runtime = module->dlpi_name;
        return 0;
      },
      nullptr);
  std::printf("\nruntime: %s\n", runtime);
}
