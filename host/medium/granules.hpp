// The address space of the medium heap, and the size of its pages.
//
// The kernel places mappings from the top down, so none could grow at its end. Each arena therefore asks for addresses
// in a slot of its own, far below the libraries. Nothing is reserved there.
#pragma once

#include <cstddef>

#include "core/span.hpp"

namespace hf::medium::granules {

// Fresh ones on normal pages, entered in the page map. Empty on failure.
Span map_at(std::uintptr_t address, std::size_t length) noexcept;
Span map_anywhere(std::size_t arena, std::size_t length) noexcept;

// Before they are unmapped.
void forget(Span granules) noexcept;

// Leaves zeros in whole pages, and gives them back unless they are locked.
void discard(Span pages) noexcept;

}  // namespace hf::medium::granules
