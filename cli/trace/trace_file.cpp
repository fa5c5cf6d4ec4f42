#include "cli/trace/trace_file.hpp"

#include <zstd.h>

#include <algorithm>
#include <cstring>

#include "cli/failure.hpp"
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

TraceFile::TraceFile(std::filesystem::path path) : path_(std::move(path)) {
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
    // A running process may have added to it since.
    const auto file_bytes = static_cast<std::uint64_t>(file_.seekg(0, std::ios::end).tellg());
    index(header.length, file_bytes);
    if (header.ending == trace::Ending::stopped) {
      note_problem(Ending::cut, fmt::format("recording stopped: {}", std::strerror(static_cast<int>(header.error))));
    } else if (header.ending > trace::Ending::stopped || (ending_ == Ending::exited && file_bytes != header.length)) {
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

void TraceFile::index(std::uint64_t length, std::uint64_t file_bytes) {
  for (std::uint64_t offset = sizeof(trace::FileHeader); offset < length && problem_.empty();) {
    trace::SegmentHeader segment{};
    const bool has_header = read_at(offset, &segment, sizeof segment);
    const std::uint64_t end = offset + sizeof segment + round_up(segment.length, 8);
    const bool is_possible = segment.length <= trace::max_segment_bytes && end <= length;
    if (!has_header || (is_possible && end > file_bytes)) {
      note_problem(Ending::cut, fmt::format("the file has {} of its {} bytes", file_bytes, length));
    } else if (!is_possible || !add_segment(segment, offset + sizeof segment)) {
      note_problem(Ending::damaged, fmt::format("the segment at byte {} fails its check", offset));
    }
    offset = end;
  }
  for (auto& [number, parts] : thread_buffers_) {
    std::ranges::sort(parts, {}, [](const Part& part) { return std::tuple(part.sequence, part.kind, ~part.offset); });
    const auto is_repeat = [](const Part& a, const Part& b) { return a.sequence == b.sequence; };
    parts.erase(std::unique(parts.begin(), parts.end(), is_repeat), parts.end());
  }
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
  } else if (segment.kind == SegmentKind::final_peak) {
    final_peak_.bytes = in.number();
    final_peak_.microseconds = std::min(in.number(), trace::max_clock / trace::steps_per_microsecond);
    final_peak_.huge_bytes = in.number();
  } else if (is_buffer || segment.kind == SegmentKind::chunk) {
    trace::Streams streams{};
    if (segment.length < sizeof streams || !read_at(offset, &streams, sizeof streams) ||
        streams.thread_buffer >= trace::max_thread_buffers) {
      return false;
    }
    if (streams.lengths != 0)
      thread_buffers_[streams.thread_buffer].push_back({offset, segment.length, streams.sequence, segment.kind});
  }
  return !in.has_failed();
}

std::optional<trace::Streams> TraceFile::read(const Part& part, std::vector<std::uint8_t>& bytes) {
  trace::Streams streams{};
  payload_.resize(part.length - sizeof streams);
  bool is_sound = read_at(part.offset, &streams, sizeof streams) &&
                  read_at(part.offset + sizeof streams, payload_.data(), payload_.size());
  const bool is_buffer = part.kind == SegmentKind::buffer;
  if (trace::Streams after{}; is_buffer && read_at(part.offset, &after, sizeof after) &&
                              (after.sequence != part.sequence || after.lengths < streams.lengths)) {
    note_problem(Ending::cut, "its process is still writing it");
    return std::nullopt;
  }
  const std::size_t room = is_buffer ? payload_.size() / 2 : trace::max_stream_bytes;
  is_sound = is_sound && streams.record_bytes() <= room && streams.address_bytes() <= room;
  if (is_sound) bytes.resize(streams.record_bytes() + streams.address_bytes());
  if (is_sound && is_buffer) {
    std::copy_n(payload_.data() + room, streams.address_bytes(),
                std::copy_n(payload_.data(), streams.record_bytes(), bytes.data()));
  } else if (is_sound) {
    is_sound = ZSTD_decompress(bytes.data(), bytes.size(), payload_.data(), payload_.size()) == bytes.size();
  }
  if (is_sound) return streams;
  note_problem(Ending::damaged, fmt::format("the events at byte {} cannot be unpacked", part.offset));
  return std::nullopt;
}

}  // namespace hf::cli
