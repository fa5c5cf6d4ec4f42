#include "cli/trace/trace_file.hpp"

#include <zstd.h>

#include <algorithm>
#include <climits>
#include <cstring>

#include "cli/common/failure.hpp"
#include "core/trace_codec.hpp"

namespace hf::cli {
namespace {

using trace::SegmentKind;

ProcessIdentity read_process(trace::Input& in) {
  ProcessIdentity process;
  process.pid = in.number();
  process.parent_pid = in.number();
  process.start_ticks = in.number();
  if (const std::uint64_t rank = in.number()) process.rank = rank - 1;
  process.start_microseconds = in.number();
  process.sample_bytes = in.number();
  process.threshold_bytes = in.number();
  process.hostname = in.text();
  process.program = in.text();
  for (std::string_view words = in.text(); !words.empty();) process.command.emplace_back(take_until(words, {"\0", 1}));
  if (!in.is_at_end()) process.run = in.text();
  for (const BatchField& field : batch_fields) {
    if (const std::uint64_t id = in.is_at_end() ? 0 : in.number()) process.job.*field.member = id - 1;
  }
  process.is_late = !in.is_at_end() && in.number() != 0;
  return process;
}

Module read_module(trace::Input& in) {
  Module module;
  module.seen_microseconds = in.number();
  module.bias = in.number();
  module.binary.file_bytes = in.number();
  module.binary.modified_nanoseconds = in.number();
  module.binary.build_id = in.text();
  module.binary.path = in.text();
  return module;
}

}  // namespace

bool TraceFile::looks_like_one(const std::filesystem::path& path) {
  if (path.extension() == trace::extension) return true;
  std::array<char, trace::magic.size()> mark{};
  // A pipe can be read only once.
  if (std::error_code error; std::filesystem::is_regular_file(path, error))
    std::ifstream(path).read(mark.data(), mark.size());
  return std::ranges::equal(mark, trace::magic);
}

TraceFile::TraceFile(std::filesystem::path path) : TraceFile(std::move(path), Alone{}) {
  if (generation_ == 0) return;
  // Events with one time are replayed in the order of these numbers.
  thread_buffers_ = {{0, checkpoint_}, {2, thread_buffers_[0]}};
  join_older();
}

void TraceFile::join_older() {
  try {
    older_.reset(new TraceFile(path_.string() + std::string(trace::older_extension), Alone{}));
  } catch (const Failure&) {
    return;
  }
  const auto start_of = [](const TraceFile& file) {
    return std::pair(file.process_.pid, file.process_.start_microseconds);
  };
  if (older_->generation_ + 1 != generation_ || start_of(*older_) != start_of(*this) || !older_->problem_.empty())
    return;
  modules_.merge(older_->modules_);
  thread_buffers_[0] = older_->checkpoint_;
  thread_buffers_[1] = older_->thread_buffers_[0];
  for (const std::uint32_t number : {0U, 1U}) {
    for (Part& part : thread_buffers_[number]) part.is_in_older = true;
  }
}

TraceFile::TraceFile(std::filesystem::path path, Alone) : path_(std::move(path)) {
  try {
    std::error_code error;
    const std::uint64_t size_before = std::filesystem::file_size(path_, error);
    if (error)
      throw std::runtime_error(error == std::errc::not_supported ? "it is not a regular file" : error.message());
    file_.open(path_, std::ios::binary);
    if (!file_) throw std::runtime_error(std::strerror(errno));
    if (size_before == 0) throw std::runtime_error("it is empty");
    const trace::FileHeader header = read_header();
    if (header.ending == trace::Ending::exited) ending_ = Ending::exited;
    index(sizeof header, header.length, true);
    // The buffers of a running process may have been ahead of the chunks and names that the header knew of.
    if (header.ending == trace::Ending::open) index(header.length, read_header().length, false);
    for (auto& [number, parts] : thread_buffers_) {
      std::ranges::sort(parts, {}, [](const Part& part) { return std::tuple(part.sequence, part.kind, ~part.offset); });
      const auto is_repeat = [](const Part& a, const Part& b) { return a.sequence == b.sequence; };
      parts.erase(std::unique(parts.begin(), parts.end(), is_repeat), parts.end());
    }
    is_detached_ = header.ending == trace::Ending::detached;
    if (is_detached_) {
      if (problem_.empty()) ending_ = Ending::exited;
    } else if (header.ending == trace::Ending::stopped) {
      note_problem(Ending::cut,
                   fmt::format("recording stopped: {}", header.error == trace::limit_too_small
                                                            ? "HUGEFIRST_TRACE_LIMIT was too small for the live blocks"
                                                            : std::strerror(static_cast<int>(header.error))));
    } else if (header.ending > trace::Ending::stopped || (ending_ == Ending::exited && file_bytes() != header.length)) {
      note_problem(Ending::damaged, "its header does not fit its contents");
    }
    if (!has_process_) {
      throw std::runtime_error(fmt::format("it is {} before its first event: {}",
                                           ending_ == Ending::cut ? "cut" : "damaged",
                                           problem_.empty() ? "it names no process" : problem_));
    }
  } catch (const std::runtime_error& error) {
    throw Failure(1, "cannot read {}: {}", printable(path_.string()), error.what());
  }
}

void TraceFile::note_problem(Ending ending, std::string problem) {
  if (!problem_.empty()) return;
  ending_ = ending;
  problem_ = std::move(problem);
}

bool TraceFile::read_at(std::uint64_t offset, void* target, std::size_t length) {
  file_.clear();
  file_.seekg(static_cast<std::streamoff>(offset));
  return static_cast<bool>(file_.read(static_cast<char*>(target), static_cast<std::streamsize>(length)));
}

trace::FileHeader TraceFile::read_header() {
  trace::FileHeader header{};
  const bool is_whole = read_at(0, &header, sizeof header);
  const auto size = std::min(static_cast<std::size_t>(file_.gcount()), header.mark.size());
  if (!trace::magic.starts_with({header.mark.data(), size})) throw std::runtime_error("it is not a hugefirst trace");
  if (!is_whole) throw std::runtime_error("it is cut inside its header");
  if (header.version == 0) throw std::runtime_error("its header is damaged");
  if (header.version > trace::format) {
    throw std::runtime_error(fmt::format("it has format {}, from a later hugefirst; this one reads up to {}",
                                         header.version, trace::format));
  }
  return header;
}

std::uint64_t TraceFile::file_bytes() {
  file_.clear();
  return static_cast<std::uint64_t>(file_.seekg(0, std::ios::end).tellg());
}

void TraceFile::index(std::uint64_t offset, std::uint64_t length, bool takes_buffers) {
  for (const std::uint64_t size = file_bytes(); offset < length && problem_.empty();) {
    trace::SegmentHeader segment{};
    const bool has_header = read_at(offset, &segment, sizeof segment);
    const std::uint64_t end = offset + sizeof segment + round_up(segment.length, 8);
    const bool is_possible = segment.length <= trace::max_segment_bytes && end <= length;
    const bool is_wanted = takes_buffers || segment.kind != SegmentKind::buffer;
    if (!has_header || (is_possible && end > size)) {
      note_problem(Ending::cut, fmt::format("the file has {} of its {} bytes", size, length));
    } else if (!is_possible || (is_wanted && !add_segment(segment, offset + sizeof segment))) {
      note_problem(Ending::damaged, fmt::format("the segment at byte {} fails its check", offset));
    }
    offset = end;
  }
}

// It may have some events more than the trace's copy. A running process goes on writing to it.
void TraceFile::take_buffer_file(std::size_t half, trace::Streams& streams, std::vector<std::uint8_t>& bytes) const {
  Text<2 * PATH_MAX> path;
  trace::write_buffer_file_name(path_.string(), streams.thread_buffer, path);
  if (std::error_code error; !std::filesystem::is_regular_file(path.view(), error)) return;
  std::ifstream file(path.c_str(), std::ios::binary);
  const auto read = [&](std::size_t offset, void* target, std::size_t length) {
    return static_cast<bool>(file.seekg(static_cast<std::streamoff>(offset))
                                 .read(static_cast<char*>(target), static_cast<std::streamsize>(length)));
  };
  trace::Streams own{}, after{};
  if (!read(0, &own, sizeof own) || own.sequence != streams.sequence || own.lengths <= streams.lengths ||
      std::max(own.record_bytes(), own.address_bytes()) > half) {
    return;
  }
  std::vector<std::uint8_t> more(own.record_bytes() + own.address_bytes());
  if (read(sizeof own, more.data(), own.record_bytes()) &&
      read(sizeof own + half, more.data() + own.record_bytes(), own.address_bytes()) && read(0, &after, sizeof after) &&
      after.sequence == own.sequence && after.lengths >= own.lengths) {
    streams.lengths = own.lengths;
    bytes = std::move(more);
  }
}

// A buffer that its thread empties meanwhile counts as empty, since its chunk is then in the file.
bool TraceFile::copy_buffer(std::uint64_t offset, std::size_t length, trace::Streams& streams) {
  const std::size_t half = (length - sizeof streams) / 2, records = streams.record_bytes();
  if (std::max(records, streams.address_bytes()) > half) return false;
  std::vector<std::uint8_t> bytes(records + streams.address_bytes());
  trace::Streams after{};
  if (!read_at(offset + sizeof streams, bytes.data(), records) ||
      !read_at(offset + sizeof streams + half, bytes.data() + records, streams.address_bytes()) ||
      !read_at(offset, &after, sizeof after)) {
    return false;
  }
  if (after.sequence != streams.sequence || after.lengths < streams.lengths) streams.lengths = 0;
  if (ending_ != Ending::exited && after.sequence == streams.sequence) take_buffer_file(half, streams, bytes);
  buffers_[offset] = {streams, std::move(bytes)};
  return true;
}

bool TraceFile::add_segment(const trace::SegmentHeader& segment, std::uint64_t offset) {
  const bool is_buffer = segment.kind == SegmentKind::buffer;
  payload_.resize(is_buffer ? 0 : segment.length);
  if (!read_at(offset, payload_.data(), payload_.size())) return false;
  if (trace::checksum(segment.kind, segment.length, payload_) != segment.checksum) return false;
  trace::Input in(payload_);
  if (segment.kind == SegmentKind::process) {
    process_ = read_process(in);
    has_process_ = !in.has_failed();
  } else if (segment.kind == SegmentKind::module) {
    const std::uint64_t number = in.number();
    modules_[number] = read_module(in);
  } else if (segment.kind == SegmentKind::unload) {
    const auto module = modules_.find(in.number());
    if (module != modules_.end()) module->second.gone_microseconds = in.number();
  } else if (segment.kind == SegmentKind::interpreter) {
    Binary& binary = modules_[in.number()].binary;
    binary.has_python_frames = in.number() != 0;
    binary.python_version = in.text();
  } else if (segment.kind == SegmentKind::code) {
    Binary& binary = modules_[in.number()].binary;
    binary.python_function = in.text();
    binary.path = in.text();
  } else if (segment.kind == SegmentKind::generated) {
    Binary& binary = modules_[in.number()].binary;
    binary.generated_start = in.number();
    binary.path = fmt::format("/tmp/perf-{}.map", process_.pid);
    binary.build_id = process_.hostname;
    binary.modified_nanoseconds = process_.start_microseconds * 1000;
  } else if (segment.kind == SegmentKind::tensor_pool) {
    modules_[in.number()].is_tensor_pool = true;
  } else if (segment.kind == SegmentKind::final_peak) {
    final_peak_.bytes = in.number();
    final_peak_.microseconds = std::min(in.number(), trace::max_clock / trace::steps_per_microsecond);
    final_peak_.huge_bytes = in.number();
    if (const std::uint64_t status = in.is_at_end() ? 0 : in.number()) final_peak_.wait_status = (status - 1) & 0xffffU;
  } else if (segment.kind == SegmentKind::generation) {
    generation_ = in.number();
  } else if (is_buffer || segment.kind == SegmentKind::chunk || segment.kind == SegmentKind::checkpoint) {
    trace::Streams streams{};
    if (segment.length < sizeof streams || !read_at(offset, &streams, sizeof streams) ||
        streams.thread_buffer >= trace::max_thread_buffers ||
        (is_buffer && !copy_buffer(offset, segment.length, streams))) {
      return false;
    }
    if (streams.lengths != 0) {
      (segment.kind == SegmentKind::checkpoint ? checkpoint_ : thread_buffers_[streams.thread_buffer])
          .push_back({offset, segment.length, streams.sequence, segment.kind});
    }
  }
  return !in.has_failed();
}

std::optional<trace::Streams> TraceFile::read(const Part& part, std::vector<std::uint8_t>& bytes) {
  TraceFile& source = part.is_in_older ? *older_ : *this;
  trace::Streams streams{};
  if (part.kind == SegmentKind::buffer) {
    std::tie(streams, bytes) = source.buffers_.at(part.offset);
    return streams;
  }
  payload_.resize(part.length - sizeof streams);
  if (source.read_at(part.offset, &streams, sizeof streams) &&
      source.read_at(part.offset + sizeof streams, payload_.data(), payload_.size()) &&
      std::max(streams.record_bytes(), streams.address_bytes()) <= trace::max_stream_bytes) {
    bytes.resize(streams.record_bytes() + streams.address_bytes());
    if (ZSTD_decompress(bytes.data(), bytes.size(), payload_.data(), payload_.size()) == bytes.size()) return streams;
  }
  note_problem(Ending::damaged, fmt::format("the events at byte {} cannot be unpacked", part.offset));
  return std::nullopt;
}

}  // namespace hf::cli
