// The CUDA side of a build that had no cuda.h.
#include "hooks/registry.hpp"
#include "shim/cuda.hpp"

namespace hf::cuda {

// Hooks may still ask for these spaces. No request ever comes.
void start() noexcept {
  registry::set_last_hook(Space::device, {});
  registry::set_last_hook(Space::pinned, {});
}

void note_fork() noexcept {}
void restart_in_child() noexcept {}

std::optional<std::string_view> shortcoming() noexcept { return std::nullopt; }

void* dlsym_for(const char* /*name*/) noexcept { return nullptr; }

int allocate(const hugefirst_request& /*request*/, void*& /*address*/) noexcept { return HUGEFIRST_ERROR_NO_DRIVER; }

int release(Space /*space*/, void* /*address*/) noexcept { return HUGEFIRST_ERROR_NO_DRIVER; }

int describe(Space /*space*/, const void* /*address*/, hugefirst_block_info& /*info*/) noexcept {
  return HUGEFIRST_ERROR_NO_DRIVER;
}

int query_limits(int /*ordinal*/, hugefirst_limits& /*limits*/) noexcept { return HUGEFIRST_ERROR_NO_DRIVER; }

int export_dmabuf(const void* /*address*/, std::size_t /*size*/, hugefirst_dmabuf& /*dmabuf*/) noexcept {
  return HUGEFIRST_ERROR_NO_DRIVER;
}

void* current_context() noexcept { return nullptr; }

bool is_pinned_block(std::uintptr_t /*start*/, std::size_t /*size*/) noexcept { return false; }

settled::PinResult pin(std::uintptr_t /*start*/, std::size_t /*size*/, void* /*context*/) noexcept {
  return settled::PinResult::refused;
}

void unpin(std::uintptr_t /*start*/, std::size_t /*size*/) noexcept {}

}  // namespace hf::cuda
