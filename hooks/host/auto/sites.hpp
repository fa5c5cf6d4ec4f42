// The call sites whose last measured block was dense. Races between threads cost a verdict at worst.
#pragma once

#include <cstddef>
#include <cstdint>

#include "hooks/host/auto/density.hpp"

namespace hf::sites {

using Key = std::uint32_t;

// Of the request that is on its way down the chain.
Key key_of(const void* caller, density::Contents contents) noexcept;

bool is_dense(Key site, std::size_t size) noexcept;

// On huge pages density cannot be seen. So a site gets only as many fresh ones on trust as its measured block had.
bool spend_trust(Key site, std::size_t bytes) noexcept;

void note_dense(Key site, std::size_t size) noexcept;
void note_sparse(Key site) noexcept;

}  // namespace hf::sites
