// Says how much of its next range a source is likely to fill. A race between threads costs a result at worst.
#pragma once

#include <cstdint>

#include "core/span.hpp"

namespace hf::density {

// Where ranges come from: an arena of the heap, a size of mapping, or a call site of large blocks.
enum class Source : std::uint16_t {};

// A range is sampled when the source asks for its next one, and when it is released.
enum class Moment : std::uint8_t { request, release };

namespace predictor {

Source of_arena(std::size_t number) noexcept;
Source of_mapping(std::size_t length) noexcept;
Source of_shared(std::size_t length) noexcept;

// A new call site is expected to do as the others have of late.
Source of_call_site(std::uint32_t key) noexcept;

std::size_t likely_bytes(Source source) noexcept;

// Whether its last dense range on normal pages held only zeros, which on a huge page would not have shown.
bool writes_zeros(Source source) noexcept;
void note_zeros(Source source, bool has_only_zeros) noexcept;

// By its own last result. A source that has had none was neither.
bool was_sparse(Source source) noexcept;
bool was_dense(Source source) noexcept;

void note_dense(Source source, std::size_t bytes) noexcept;
void note_sparse(Source source) noexcept;

// Counts a range, and says whether it is time for a sample.
bool wants_sample(Source source, Moment moment, std::size_t bytes) noexcept;

// The range that is to be sampled at the source's next request, and whether the calling thread was given it.
Span last_range(Source source) noexcept;
bool is_last_range_own(Source source) noexcept;
void set_last_range(Source source, Span span) noexcept;

}  // namespace predictor
}  // namespace hf::density
