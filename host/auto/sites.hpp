// The call sites whose last measured block was dense. Races between threads cost a verdict at worst.
#pragma once

#include <cstddef>
#include <cstdint>

#include "host/auto/density.hpp"

namespace hf::sites {

using Key = std::uint32_t;

// Of the request that is on its way down the chain.
Key key_of(const void* caller, density::Contents contents) noexcept;

// A site gets huge or pooled pages only for as many blocks as it has had dense ones in a row. If their data does not
// show, it is then measured again on normal pages.
bool spend_trust(Key site, std::size_t size) noexcept;

bool is_hopeless(Key site) noexcept;

// A site that frees nothing is judged by its last block, when it asks for one that its trust does not cover.
void note_block(Key site, const void* block) noexcept;
void forget_block(Key site, const void* block) noexcept;
const void* take_block_to_judge(Key site, std::size_t next_size) noexcept;

void note_dense(Key site, std::size_t size) noexcept;
void note_sparse(Key site) noexcept;

}  // namespace hf::sites
