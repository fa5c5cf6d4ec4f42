#include "cli/attach/idle_traces.hpp"

#include <climits>
#include <cstring>

#include "cli/common/failure.hpp"
#include "core/trace_format.hpp"
#include "os/file.hpp"
#include "os/path_template.hpp"

namespace hf::cli {

std::filesystem::path write_empty_trace(const std::filesystem::path& folder, const trace::ProcessSegment& identity) {
  std::vector<std::uint8_t> payload(identity.command.size() + 2 * KiB);
  trace::Output out{payload.data()};
  identity.write(out);
  payload.resize(round_up(static_cast<std::size_t>(out.cursor - payload.data()), 8));
  constexpr auto kind = trace::SegmentKind::process;
  const trace::SegmentHeader segment{kind, static_cast<std::uint32_t>(payload.size()),
                                     trace::checksum(kind, payload.size(), payload)};
  trace::FileHeader header{
      {}, trace::format, trace::Ending::detached, sizeof header + sizeof segment + payload.size(), 0};
  std::ranges::copy(trace::magic, header.mark.begin());

  Text<PATH_MAX> path(folder.string());
  add_own_name(identity.program, {identity.pid, identity.hostname}, path);
  path(identity.start_microseconds, trace::extension);
  const std::array<std::string_view, 3> parts = {{{reinterpret_cast<const char*>(&header), sizeof header},
                                                  {reinterpret_cast<const char*>(&segment), sizeof segment},
                                                  {reinterpret_cast<const char*>(payload.data()), payload.size()}}};
  const os::File file(path.c_str(), O_WRONLY | O_CREAT | O_EXCL, 0600);
  if (const int error = file.error() != 0 ? file.error() : os::write_all(file.descriptor(), parts))
    throw Failure(1, "cannot write to {}: {}", printable(path.view()), std::strerror(error));
  return path.view();
}

void mark_detached(const std::filesystem::path& trace) {
  constexpr auto ending = trace::Ending::detached;
  std::fstream(trace, std::ios::in | std::ios::out | std::ios::binary)
      .seekp(offsetof(trace::FileHeader, ending))
      .write(reinterpret_cast<const char*>(&ending), sizeof ending);
}

}  // namespace hf::cli
