// The layout of a trace file, which docs/trace-format.md describes. Kinds of segment, and fields at the end of the
// first three, may be added. Any other change needs a new format number.
#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "core/size.hpp"
#include "core/text.hpp"

namespace hf::trace {

inline constexpr std::uint32_t format = 3;
inline constexpr std::string_view magic = "hugefirst trace\n";
inline constexpr std::string_view extension = ".trace";

// Added to a trace's name: for the file that it follows under TRACE_LIMIT, and for one that is not yet whole.
inline constexpr std::string_view older_extension = ".older", unfinished_extension = ".part";

// A very busy thread's buffer is a file beside the trace until the process exits. It has the trace's name, between a
// dot and the buffer's number, so that a pattern by which traces are rotated does not match it.
inline void write_buffer_file_name(std::string_view trace, std::uint32_t number, Writer& path) noexcept {
  path(first(trace, trace.size() - base_name(trace).size()), '.', base_name(trace), '.', number);
}

inline constexpr std::size_t max_frames = 256;
inline constexpr std::size_t max_name_bytes = 2 * KiB;
inline constexpr std::size_t stack_slots = 16 * KiB;
inline constexpr std::size_t max_thread_buffers = 16 * KiB;
inline constexpr std::size_t max_stream_bytes = 128 * KiB;
inline constexpr std::size_t max_segment_bytes = 4 * max_stream_bytes;

// A thread buffer's clock counts microseconds in steps, which order the events of threads that meet at one address.
inline constexpr std::uint64_t steps_per_microsecond = 32;
inline constexpr std::uint64_t max_clock = UINT64_MAX / max_thread_buffers;

// A detached trace was ended on request, while its process went on.
enum class Ending : std::uint32_t { open, exited, stopped, detached };

struct FileHeader {
  std::array<char, magic.size()> mark;
  std::uint32_t version;
  Ending ending;
  std::uint64_t length;  // Of the file's whole segments.
  std::uint64_t error;   // The errno value that stopped it, or limit_too_small.
};

inline constexpr int limit_too_small = 0x10000;

enum class SegmentKind : std::uint32_t {
  process = 1,
  module,
  unload,
  chunk,
  buffer,
  interpreter,
  code,
  final_peak,
  checkpoint,
  generation,
  tensor_pool,
  generated
};

// Its payload follows, padded to a multiple of 8 bytes.
struct SegmentHeader {
  SegmentKind kind;
  std::uint32_t length;
  std::uint64_t checksum;
};

// Starts a chunk, whose two streams follow as zstd frames, and a buffer, which has a half for each.
struct Streams {
  std::uint32_t thread_buffer;
  std::uint32_t sequence;
  std::uint64_t lengths;  // One store publishes both.

  static constexpr std::uint64_t pack(std::size_t records, std::size_t addresses) noexcept {
    return records | addresses << 32U;
  }
  constexpr std::size_t record_bytes() const noexcept { return lengths & UINT32_MAX; }
  constexpr std::size_t address_bytes() const noexcept { return lengths >> 32U; }
};

// FNV-1a. A buffer changes in place, so its payload counts as empty.
constexpr std::uint64_t checksum(SegmentKind kind, std::uint64_t length,
                                 std::span<const std::uint8_t> payload) noexcept {
  constexpr std::uint64_t prime = 0x100000001b3;
  std::uint64_t sum = (0xcbf29ce484222325 ^ static_cast<std::uint64_t>(kind) ^ length << 32U) * prime;
  for (const std::uint8_t byte : payload) sum = (sum ^ byte) * prime;
  return sum;
}

// The comments give the numbers that follow in the record stream, then the addresses in the other.
enum class Op : std::uint8_t {
  release,       // space; block
  allocate,      // stack, size; block
  tick,          // microseconds
  step,          // steps
  stack,         // slot, outer frames shared with the last one, new frames; then module and offset of each of those
  attributes,    // space, call, device + 1, context, policy, flags
  thread,        // thread ID
  try_release,   // space; block
  keep,          // space; block
  fail,          // stack, size, status
  memory,        // resident bytes, huge bytes
  measure,       // space, resident bytes, huge bytes; block
  settle,        // stack, size, action asked, action achieved; start
  copy,          // size; target, source
  context_gone,  // context
  map,           // stack, size, flags; start
  unmap,         // size; start
  residency,     // size, resident bytes; start
  resident,      // bytes: peak, anonymous, files, shared, static data, stacks
  inherited,     // anonymous bytes
  refusal,       // the Limit that refused the next failure, its bytes, the bytes in use
  turn,          // thread ID
  // Only in a checkpoint.
  frame,    // the caller's slot, module, offset
  level,    // stack, zigzag change in bytes and in blocks
  past,     // KiB: the four spaces, resident, huge
  restore,  //
  held,     // stack, size, the millisecond in which it was made; block
  detail,   // threads, failures so far
  // Anywhere again.
  cached,        // device, the bytes in our cache
  child_ended,   // process ID, wait status
  region_begin,  // serial, name
  region_gpu,    // serial, device, peak bytes, zigzag growth
  region_end,    // serial, name, microseconds that it took, peak bytes, zigzag growth
  count
};

struct Shape {
  std::uint8_t numbers;
  std::uint8_t addresses;
};

// clang-format off
inline constexpr std::array<Shape, static_cast<std::size_t>(Op::count)> shapes = {{
    {1, 1}, {2, 1}, {1, 0}, {1, 0}, {3, 0}, {6, 0}, {1, 0}, {1, 1}, {1, 1}, {3, 0},
    {2, 0}, {3, 1}, {4, 1}, {1, 2}, {1, 0}, {3, 1}, {1, 1}, {2, 1}, {6, 0}, {1, 0},
    {3, 0}, {1, 0}, {3, 0}, {3, 0}, {6, 0}, {0, 0}, {3, 1}, {2, 0}, {2, 0}, {2, 0},
    {2, 0}, {4, 0}, {5, 0}}};
// clang-format on

// Beside HUGEFIRST_BLOCK_*.
inline constexpr std::uint32_t cache_hit = 0x100;
inline constexpr std::uint32_t sampled = 0x200;

enum class Limit : std::uint8_t { none, host, device, device_reserve, pinned, address_space, data, gpu, count };

// Beside HUGEFIRST_CALL_*: a part of a device block that a framework has handed out. Its address is recorded one
// higher, since it may start where its block does.
inline constexpr std::uint32_t tensor_call = 0x100;

// Beside the spaces of the C headers.
inline constexpr std::uint32_t mapped_space_bit = 8;

// Of a mapping. Above these is the ID of its file's name, or 0.
inline constexpr std::uint32_t mapped_shared = 1, mapped_inaccessible = 2, mapped_file = 4, mapped_name_unit = 8;

// They hold for a thread buffer's allocations and failures until it sets others.
struct Attributes {
  std::uint32_t space = 0;
  std::uint32_t call = 0;
  std::int32_t device = -1;
  std::uint32_t policy = 0;
  std::uint32_t flags = 0;
  std::uint64_t context = 0;  // The ID of the CUDA context that takes the block with it, or 0.

  constexpr bool operator==(const Attributes&) const = default;

  // Those of its record.
  constexpr std::array<std::uint64_t, 6> numbers() const noexcept {
    return {space, call, static_cast<std::uint32_t>(device + 1), context, policy, flags};
  }

  static constexpr Attributes from(const std::array<std::uint64_t, 6>& numbers) noexcept {
    const auto narrow = [&](std::size_t i) { return static_cast<std::uint32_t>(numbers[i]); };
    return {narrow(0), narrow(1), static_cast<std::int32_t>(narrow(2) - 1), narrow(4), narrow(5), numbers[3]};
  }
};

// A return address, or a line of Python code. Module 0 stands for code of which nothing is known.
struct Frame {
  std::uint32_t module;
  std::uint32_t offset;  // As in the module's file, or the line.

  constexpr bool operator==(const Frame&) const = default;
};

template <class Word>
constexpr std::uint64_t hash_with(std::uint64_t hash, Word word) noexcept {
  return (std::rotl(hash, 23) ^ std::bit_cast<std::uint64_t>(word)) * 0x9e3779b97f4a7c15;
}

}  // namespace hf::trace
