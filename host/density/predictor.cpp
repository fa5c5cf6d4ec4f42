#include "host/density/predictor.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>

#include "host/density/tuning.hpp"
#include "os/arch/instructions.hpp"

namespace hf::density::predictor {
namespace {

// Shared between threads without any order.
template <class Value>
class Loose {
 public:
  Value get() const noexcept { return value_.load(std::memory_order_relaxed); }
  void set(Value value) noexcept { value_.store(value, std::memory_order_relaxed); }

 private:
  std::atomic<Value> value_;
};

enum class Result : std::uint8_t { none, sparse, dense };

struct alignas(64) Record {
  Loose<std::uint32_t> key;  // Of a call site.
  Loose<bool> writes_zeros;
  Loose<Result> last_result;
  Loose<std::size_t> dense_bytes;  // Since the last sparse result.
  Loose<std::size_t> sample_gap_bytes;
  std::array<Loose<std::size_t>, 2> bytes_until_sample;  // By Moment.
  Loose<std::uintptr_t> last_start;
  Loose<std::size_t> last_bytes;
  Loose<const void*> last_thread;
};

// The first record is that of all call sites together.
constexpr std::size_t first_arena = 1, first_mapping = first_arena + 64, first_shared = first_mapping + 32,
                      first_site = first_shared + 32, sites = 512;

constinit std::array<Record, first_site + sites> records{};

Record& record_of(Source source) noexcept { return records[static_cast<std::size_t>(source)]; }

bool is_call_site(Source source) noexcept { return static_cast<std::size_t>(source) >= first_site; }

void note_result(Record& record, Result result) noexcept {
  const bool is_as_before = result == record.last_result.get();
  record.last_result.set(result);
  record.sample_gap_bytes.set(is_as_before
                                  ? std::min(record.sample_gap_bytes.get() + tuning::shortest_sample_gap_bytes / 2,
                                             tuning::longest_sample_gap_bytes)
                                  : 0);
  if (is_as_before) return;
  for (Loose<std::size_t>& left : record.bytes_until_sample) left.set(0);
}

}  // namespace

Source of_arena(std::size_t number) noexcept { return static_cast<Source>(first_arena + number); }

Source of_mapping(std::size_t length) noexcept {
  return static_cast<Source>(first_mapping +
                             static_cast<std::size_t>(std::bit_width(std::min(length, tuning::max_packed_bytes))));
}

Source of_shared(std::size_t length) noexcept {
  return static_cast<Source>(first_shared + static_cast<std::size_t>(std::bit_width(length / huge_page_bytes)) % 32);
}

Source of_call_site(std::uint32_t key) noexcept {
  const auto source = static_cast<Source>(first_site + key % sites);
  if (Record& record = record_of(source); record.key.get() != key) {
    record.key.set(key);
    record.dense_bytes.set(records[0].dense_bytes.get());
    record.writes_zeros.set(false);
    record.last_result.set(Result::none);
    record.sample_gap_bytes.set(0);
    record.last_bytes.set(0);
    for (Loose<std::size_t>& left : record.bytes_until_sample) left.set(0);
  }
  return source;
}

std::size_t likely_bytes(Source source) noexcept {
  return round_up(tuning::prediction_factor * record_of(source).dense_bytes.get(), huge_page_bytes);
}

bool writes_zeros(Source source) noexcept { return record_of(source).writes_zeros.get(); }
void note_zeros(Source source, bool has_only_zeros) noexcept { record_of(source).writes_zeros.set(has_only_zeros); }
bool was_sparse(Source source) noexcept { return record_of(source).last_result.get() == Result::sparse; }
bool was_dense(Source source) noexcept { return record_of(source).last_result.get() == Result::dense; }

void note_dense(Source source, std::size_t bytes) noexcept {
  Record& record = record_of(source);
  record.dense_bytes.set(std::min(record.dense_bytes.get() + bytes, max_block_bytes));
  note_result(record, Result::dense);
  if (is_call_site(source)) note_dense(Source{}, bytes);
}

void note_sparse(Source source) noexcept {
  // A site that is known to be sparse says nothing new about the others.
  if (is_call_site(source) && !was_sparse(source)) note_sparse(Source{});
  record_of(source).dense_bytes.set(0);
  note_result(record_of(source), Result::sparse);
}

bool wants_sample(Source source, Moment moment, std::size_t bytes) noexcept {
  Record& record = record_of(source);
  Loose<std::size_t>& left = record.bytes_until_sample[static_cast<std::size_t>(moment)];
  const std::size_t rest = saturating_minus(left.get(), std::min(bytes, tuning::longest_counted_bytes));
  left.set(rest != 0 ? rest : std::max(record.sample_gap_bytes.get(), tuning::shortest_sample_gap_bytes));
  return rest == 0;
}

Span last_range(Source source) noexcept {
  return Span::of(to_pointer(record_of(source).last_start.get()), record_of(source).last_bytes.get());
}

bool is_last_range_own(Source source) noexcept { return record_of(source).last_thread.get() == arch::thread_pointer(); }

void set_last_range(Source source, Span span) noexcept {
  record_of(source).last_thread.set(arch::thread_pointer());
  record_of(source).last_start.set(span.start);
  record_of(source).last_bytes.set(span.size());
}

}  // namespace hf::density::predictor
