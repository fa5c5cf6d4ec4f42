// Pictures in blocks of 16 MiB, as image libraries keep them. Each is copied from the last, by rows or by narrow tiles.
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {

constexpr std::size_t block_bytes = 16 << 20, row_bytes = 16 << 10, block_rows = block_bytes / row_bytes;

using Picture = std::array<char*, 6>;
constexpr std::size_t rows = Picture().size() * block_rows;

Picture make(bool is_zeroed) {
  Picture picture{};
  for (char*& block : picture)
    block = static_cast<char*>(is_zeroed ? std::calloc(1, block_bytes - 64) : std::malloc(block_bytes - 64));
  return picture;
}

char* row(const Picture& picture, std::size_t y) { return picture[y / block_rows] + y % block_rows * row_bytes; }

}  // namespace

int main() {
  Picture old = make(true);
  for (std::size_t y = 0; y < rows; ++y) std::memset(row(old, y), static_cast<int>(1 + y % 200), row_bytes - 64);
  for (int step = 0; step < 6; ++step) {
    const Picture next = make(step % 3 == 2);
    const std::size_t tile_bytes = step % 2 == 0 ? 512 : row_bytes;
    for (std::size_t x = 0; x < row_bytes; x += tile_bytes) {
      for (std::size_t y = 0; y < rows; ++y) std::memcpy(row(next, y) + x, row(old, y) + x, tile_bytes - 64);
    }
    for (char* const block : old) std::free(block);
    old = next;
  }
  std::printf("%d\n", *row(old, rows - 1));
}
