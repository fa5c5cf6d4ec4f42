// The chunks of one arena: cutting blocks out of free ones, joining them again, growing and shrinking. Takes no lock.
#pragma once

#include <optional>

#include "host/medium/bins.hpp"

namespace hf::medium {

class Chunks {
 public:
  struct Order {
    std::size_t size;  // With the header, in whole lines.
    std::size_t alignment = line_bytes;
    bool is_apart = false;  // Then the size is in whole pages, and has no header.
  };

  struct Carved {
    Chunk* chunk = nullptr;            // Null on failure.
    Span clean{};                      // Within its block.
    std::size_t surplus_bytes = 0;     // Of the rest of it.
    Span untouched{};                  // The granules that it is the first to reach.
    std::size_t bytes_below_peak = 0;  // Of those: see host/density/speculation.hpp.
  };

  // `advise` is given granules before anything touches them, and returns `bytes_below_peak`.
  using Advise = std::size_t (*)(std::uint8_t arena, Span granules, bool is_apart) noexcept;
  void open(std::uint8_t arena, Advise advise = nullptr) noexcept { arena_ = arena, advise_ = advise; }

  // Dirty space is used before surplus, that before clean, and clean before more is mapped.
  Carved carve(const Order& order) noexcept;

  // Where it stands.
  Carved grow(Chunk& chunk, const Order& order) noexcept;
  void shrink(Chunk& chunk, std::size_t size, std::size_t surplus_bytes = 0) noexcept;

  void release(Chunk& chunk, Span clean = {}) noexcept;

  // What a purge has taken out, to be given to the kernel once the lock is dropped: granules, or else a chunk.
  struct Taken {
    Span granules{};         // To unmap.
    Chunk* chunk = nullptr;  // To discard the pages of, and release.
    std::size_t dirty_bytes = 0;
  };
  enum class Which : bool { any, surplus };
  std::optional<Taken> take_dirty(std::size_t bytes, Which which = Which::any) noexcept;
  std::optional<Taken> take_clean_granules() noexcept;

  std::size_t mapped_bytes() const noexcept { return mapped_bytes_; }
  std::size_t used_bytes() const noexcept { return mapped_bytes_ - free_bytes_; }
  std::size_t dirty_bytes() const noexcept { return dirty_bytes_; }

  // The part of those that glibc would have given back.
  std::size_t surplus_bytes() const noexcept { return surplus_bytes_; }

 private:
  // Space that is in no bin, and need not have a header: writing one would settle the size of a fresh granule's pages.
  struct Piece {
    Span whole, clean;
    std::size_t previous_size;
    bool is_last;
    std::size_t surplus_bytes = 0;
  };

  static Piece piece_of(const Chunk& chunk, Span clean) noexcept;
  static Piece join(const Piece& left, const Piece& right) noexcept;
  Bins& bins_of(const Chunk& chunk) noexcept;
  Piece take(Chunk& chunk) noexcept;
  Chunk& write(Span whole, std::size_t previous_size, bool is_last, bool is_apart = false) noexcept;
  Chunk* find_room(const Order& order) const noexcept;
  void put(const Piece& piece) noexcept;
  // `kept_bytes` at the start are those of a block that grows.
  Carved cut_out(const Piece& piece, std::uintptr_t start, const Order& order, std::size_t kept_bytes = 0) noexcept;
  Taken cut_granules(Chunk& chunk, Span granules) noexcept;

  template <class Map>
  std::optional<Piece> map(std::size_t bytes, Map map_granules) noexcept;
  std::optional<Piece> map_at_top(std::size_t bytes) noexcept;
  std::optional<Piece> map_more(std::size_t bytes) noexcept;

  std::size_t mapped_bytes_ = 0, free_bytes_ = 0, dirty_bytes_ = 0, surplus_bytes_ = 0;
  Chunk* top_ = nullptr;  // The last chunk of the mapping that grows.
  std::uintptr_t top_end_ = 0;
  std::uint8_t arena_ = 0;
  Advise advise_ = nullptr;
  Bins dirty_, surplus_, clean_;
};

}  // namespace hf::medium
