#include "shim/libc/symbols.hpp"

#include <gnu/libc-version.h>
#include <link.h>
#include <malloc.h>
#include <sys/mman.h>

#include <array>
#include <cstdlib>
#include <cstring>
#include <span>

#include "os/libc.hpp"
#include "os/loader.hpp"
#include "os/memory.hpp"
#include "os/warn.hpp"

namespace hf {
namespace {

struct Member {
  std::string_view name;
  const void* ours;
};

const Elf64_Phdr* segment_holding(const loader::Module& module, const void* address) noexcept {
  const std::uintptr_t offset = to_number(address) - module.map->l_addr;
  for (const Elf64_Phdr& segment : loader::segments_of(module)) {
    if (segment.p_type == PT_LOAD && offset - segment.p_vaddr < segment.p_memsz) return &segment;
  }
  return nullptr;
}

int redirect(const loader::Module& libc, std::span<const Member> family) noexcept {
  const link_map& map = *libc.map;
  auto* const symbols = loader::dynamic_table<Elf64_Sym>(map, DT_SYMTAB);
  const auto* const names = loader::dynamic_table<const char>(map, DT_STRTAB);
  const auto* const hashes = loader::dynamic_table<const std::uint32_t>(map, DT_GNU_HASH);
  const Elf64_Phdr* const segment = segment_holding(libc, symbols);
  if (names == nullptr || hashes == nullptr || segment == nullptr) return ENOEXEC;

  void* const start = to_pointer(round_down(map.l_addr + segment->p_vaddr, page_bytes));
  const std::size_t length = segment->p_vaddr % page_bytes + segment->p_memsz;
  const int protection =
      PROT_READ | ((segment->p_flags & PF_X) != 0 ? PROT_EXEC : 0) | ((segment->p_flags & PF_W) != 0 ? PROT_WRITE : 0);
  if (const int error = os::protect(start, length, protection | PROT_WRITE)) return error;
  for (const Member& member : family) {
    loader::for_each_candidate(hashes, member.name, [&](std::uint32_t index) {
      if (names + symbols[index].st_name == member.name) symbols[index].st_value = to_number(member.ours) - map.l_addr;
    });
  }
  os::protect(start, length, protection);
  return 0;
}

// Not if we were loaded later, when libc's heap has blocks already, or if another allocator or copy of us is in front.
bool serves_the_process(const link_map* libc) noexcept {
  const auto* module = static_cast<const link_map*>(loader::handle_of(reinterpret_cast<const void*>(&redirect)));
  while (module != nullptr && module != libc) module = module->l_next;
  // No wrapper or stub stands in for this old name of free.
  return module != nullptr && loader::symbol(RTLD_DEFAULT, "cfree") == reinterpret_cast<void*>(&::free);
}

}  // namespace

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
void redirect_libc_allocator() noexcept {
  // clang-format off
#define HF_AS(name, function) Member{name, reinterpret_cast<const void*>(&::function)}
#define HF_ONE(name) HF_AS(#name, name)
#define HF_BOTH(name) HF_ONE(name), HF_AS("__libc_" #name, name)
  const std::array family = {
      HF_BOTH(malloc), HF_BOTH(calloc), HF_BOTH(realloc), HF_BOTH(free), HF_BOTH(memalign), HF_BOTH(valloc),
      HF_BOTH(pvalloc), HF_ONE(reallocarray), HF_ONE(aligned_alloc), HF_ONE(posix_memalign),
      HF_ONE(malloc_usable_size), HF_ONE(malloc_trim), HF_ONE(mallinfo), HF_ONE(mallinfo2),
      HF_AS("cfree", free), HF_AS("free_sized", free), HF_AS("free_aligned_sized", free)};
  // clang-format on
  // The text is libc's own, where the address of a function may be that of the program's stub for it.
  const auto module = loader::module_of(gnu_get_libc_version());
  if (!module || !serves_the_process(module->map)) return;
  if (const int error = redirect(*module, family)) {
    warn("cannot redirect libc's allocator (", libc::error_text(error),
         "); a program that uses RTLD_DEEPBIND or ctypes needs HUGEFIRST_HOST_POLICY=off");
  }
}
#pragma GCC diagnostic pop

}  // namespace hf
