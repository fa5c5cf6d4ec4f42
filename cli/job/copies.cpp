#include "cli/job/copies.hpp"

#include <unistd.h>

#include <bit>

#include "os/file.hpp"
#include "os/memory.hpp"

namespace hf::cli {
namespace {

// In an entry of /proc/PID/pagemap.
constexpr std::uint64_t present_bit = 1ULL << 63U, file_bit = 1ULL << 61U, exclusive_bit = 1ULL << 56U;

// Neighbours with about the same share of copies become one.
void add_cell(std::vector<CopiedRange>& ranges, const CopiedRange& cell) {
  const auto share_of = [](const CopiedRange& range) {
    return static_cast<double>(range.bytes) / static_cast<double>(range.end - range.start);
  };
  if (cell.bytes == 0) return;
  if (ranges.empty() || ranges.back().end != cell.start || std::abs(share_of(ranges.back()) - share_of(cell)) > 0.1)
    return ranges.push_back(cell);
  ranges.back().end = cell.end;
  ranges.back().bytes += cell.bytes;
}

}  // namespace

std::vector<CopiedRange> find_copies(const ProcessState& child, const ProcessState& parent,
                                     std::span<const Span> mappings) {
  const os::File own((child.folder + "pagemap").c_str(), O_RDONLY),
      other((parent.folder + "pagemap").c_str(), O_RDONLY);
  const std::size_t cell_bytes = std::bit_ceil(std::clamp(child.anonymous_bytes / 1024, 256 * KiB, 16 * MiB));
  std::vector<std::uint64_t> own_pages(16 * MiB / page_bytes), other_pages(own_pages.size());
  const auto read = [](const os::File& file, Span span, std::vector<std::uint64_t>& pages) {
    const std::size_t length = span.size() / page_bytes * sizeof pages[0];
    return std::cmp_equal(
        pread(file.descriptor(), pages.data(), length, static_cast<off_t>(span.start / page_bytes * sizeof pages[0])),
        length);
  };
  std::vector<CopiedRange> ranges;
  for (const Span mapping : mappings) {
    // A reservation of terabytes is used from its start, if at all.
    const Span searched = mapping & Span{mapping.start, mapping.start + 4 * child.anonymous_bytes + GiB};
    for (std::uintptr_t at = searched.start; at < searched.end; at += 16 * MiB) {
      const Span part = searched & Span{at, at + 16 * MiB};
      if (!read(own, part, own_pages) || !read(other, part, other_pages)) break;
      for (std::uintptr_t start = part.start; start < part.end; start += cell_bytes) {
        CopiedRange cell{start, std::min(start + cell_bytes, part.end), 0};
        for (std::size_t i = (start - part.start) / page_bytes; i < (cell.end - part.start) / page_bytes; ++i) {
          const bool is_own =
              (own_pages[i] & (present_bit | file_bit | exclusive_bit)) == (present_bit | exclusive_bit);
          if (is_own && (other_pages[i] & (present_bit | file_bit)) == present_bit) cell.bytes += page_bytes;
        }
        add_cell(ranges, cell);
      }
    }
  }
  return ranges;
}

}  // namespace hf::cli
