#pragma once

#include <cstdint>

namespace hf::density {

// A hash of the innermost frames of the request that is on its way down the chain.
std::uint32_t key_of_call_site(const void* caller) noexcept;

}  // namespace hf::density
