#include "cli/attach/idle_traces.hpp"

#include <climits>
#include <cstring>

#include "cli/common/failure.hpp"
#include "core/trace_codec.hpp"
#include "os/file.hpp"
#include "os/path_template.hpp"

namespace hf::cli {

std::filesystem::path write_empty_trace(const std::filesystem::path& folder, const ProcessIdentity& identity) {
  const std::string command = fmt::format("{}", fmt::join(identity.command, std::string_view("\0", 1)));
  std::vector<std::uint8_t> payload(command.size() + 2 * KiB);
  trace::Output out{payload.data()};
  for (const std::uint64_t number :
       {identity.pid, identity.parent_pid, identity.start_ticks, 0UL, identity.start_microseconds, 0UL, 0UL}) {
    out.number(number);
  }
  for (const std::string& text : {identity.hostname, identity.program, command, identity.run}) out.text(text);
  for (std::size_t i = 0; i < batch_fields.size(); ++i) out.number(0);
  out.number(1);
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
