#include "host/calls/static_data.hpp"

#include "host/calls/mappings.hpp"
#include "host/mappings/events.hpp"
#include "os/loader.hpp"
#include "os/signals.hpp"

namespace hf::mappings {
namespace {

void note_zeros_of(const loader::Module& module) noexcept {
  if (module.span.size() < huge_page_bytes || loader::own_code.contains(module.map->l_ld)) return;
  for (const ElfW(Phdr) & segment : loader::segments_of(module)) {
    if (segment.p_type != PT_LOAD || segment.p_flags != (PF_R | PF_W)) continue;
    const std::uintptr_t start = module.map->l_addr + segment.p_vaddr;
    const Span zeros = Span{start + segment.p_filesz, start + segment.p_memsz}.inner(page_bytes);
    if (!zeros.inner(huge_page_bytes).empty()) density::post({add_static_data, {.target = zeros}});
  }
}

}  // namespace

// The list ends early at a module that another thread's dlopen has not finished with. That thread's dlsym will find it.
void note_static_data_from(const link_map& first) noexcept {
  for (const link_map* map = &first; map != nullptr; map = map->l_next) {
    const auto module = loader::module_of(map->l_ld);
    if (!module || module->map != map) break;
    note_zeros_of(*module);
  }
  call_background(0);
}

void note_closed_modules() noexcept {
  const os::NotWaiting not_waiting;
  density::post({forget_closed_modules, {}});
}

}  // namespace hf::mappings
