// The chunks of the medium heap, against a model of what each block holds.
#include <cstring>
#include <random>

#include "host/medium/chunks.hpp"
#include "host/medium/granules.hpp"
#include "os/memory.hpp"
#include "test/harness/catch.hpp"

using namespace hf;
using medium::Chunk;
using medium::Chunks;

namespace {

void purge_chunks(Chunks& chunks, std::size_t bytes) {
  for (std::size_t done = 0; done < bytes;) {
    auto taken = chunks.take_dirty(bytes - done);
    if (!taken && (bytes != unlimited || !(taken = chunks.take_clean_granules()))) return;
    done += taken->dirty_bytes;
    if (taken->chunk == nullptr) {
      os::unmap(taken->granules.data(), taken->granules.size());
    } else {
      medium::granules::discard(taken->chunk->block().inner(page_bytes));
      chunks.release(*taken->chunk, taken->chunk->block().inner(page_bytes));
    }
  }
}

bool holds_only(Span span, char value) {
  return span.empty() || (*span.data() == value && std::memcmp(span.data(), span.data() + 1, span.size() - 1) == 0);
}

}  // namespace

TEST_CASE("freed neighbours are joined, and used again before fresh space") {
  Chunks chunks;
  std::array<Chunk*, 4> row{};
  for (Chunk*& chunk : row) chunk = chunks.carve({64 * KiB}).chunk;
  for (const std::size_t i : {0UL, 2UL, 1UL}) chunks.release(*row.at(i));
  CHECK(chunks.dirty_bytes() == 192 * KiB);
  const Chunks::Carved again = chunks.carve({160 * KiB});
  CHECK((again.chunk == row[0] && again.clean.empty()));
  CHECK(chunks.grow(*row[0], {256 * KiB}).chunk == nullptr);
  CHECK(chunks.grow(*row[0], {192 * KiB}).chunk == row[0]);
  CHECK(chunks.grow(*row[3], {9 * MiB}).chunk == row[3]);
  CHECK(chunks.used_bytes() == 9 * MiB + 192 * KiB);
}

TEST_CASE("chunks keep their bytes, clean parts are zeros, and all can be given back") {
  for (unsigned seed = 0; seed < 6; ++seed) {
    std::mt19937 random(seed);
    Chunks chunks;
    chunks.open(static_cast<std::uint8_t>(seed + 1));
    std::vector<std::pair<Chunk*, char>> live;
    const auto any_size = [&] { return (2 + random() % (std::size_t{64} << random() % 11)) * medium::line_bytes; };
    for (int step = 0; step < 1000; ++step) {
      const std::size_t choice = live.size() < 5 ? 0 : random() % 16;
      std::size_t size = any_size();
      // A chunk with pages of its own is long, and has no header in front.
      const auto make_apart = [&] { size = round_up(std::max(size, medium::min_apart_bytes), page_bytes); };
      if (choice < 6 && live.size() < 40) {
        const bool is_apart = random() % 4 == 0;
        if (is_apart) make_apart();
        const std::size_t alignment =
            std::max(is_apart ? page_bytes : 0, medium::line_bytes << (random() % 4 == 0 ? random() % 12 : 0));
        const Chunks::Carved made = chunks.carve({size, alignment, is_apart});
        REQUIRE((made.chunk->size == size && is_aligned(made.chunk->block().data(), alignment)));
        REQUIRE(holds_only(made.clean, 0));
        live.emplace_back(made.chunk, static_cast<char>(1 + step % 100));
        std::memset(made.chunk->block().data(), live.back().second, made.chunk->block().size());
        continue;
      }
      std::swap(live[random() % live.size()], live.back());
      const auto [chunk, value] = live.back();
      REQUIRE(holds_only(chunk->block(), value));
      if (chunk->is_apart()) make_apart();
      if (choice == 15) {
        purge_chunks(chunks, random() % 2 == 0 ? unlimited : size);
      } else if (choice < 12) {
        chunks.release(*chunk);
        live.pop_back();
      } else if (size < chunk->size) {
        chunks.shrink(*chunk, size);
      } else if (size > chunk->size) {
        REQUIRE(holds_only(chunks.grow(*chunk, {.size = size, .is_apart = chunk->is_apart()}).clean, 0));
        std::memset(chunk->block().data(), value, chunk->block().size());
      }
      std::size_t used = 0;
      for (const auto& each : live) used += each.first->size;
      REQUIRE(chunks.used_bytes() == used);
    }
    for (const auto& [chunk, value] : live) chunks.release(*chunk);
    purge_chunks(chunks, unlimited);
    CHECK(chunks.mapped_bytes() == 0);
  }
}
