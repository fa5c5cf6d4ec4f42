#include "cli/trace/region_choice.hpp"

#include <set>

#include "cli/common/failure.hpp"

namespace hf::cli {
namespace {

struct Candidate {
  std::uint64_t from, to, weight;
};

template <class Visit>
void for_each_region(const Process& process, Visit visit) {
  TraceFile file(process.path);
  CallTree tree;
  Replay replay(file, tree);
  RegionReader reader(replay);
  while (const Event* const event = replay.next()) {
    if (const auto region = RegionReader::takes(event->op) ? reader.take(*event) : std::nullopt) visit(*region);
  }
  reader.finish(process.last_microseconds, visit);
}

}  // namespace

std::pair<std::uint64_t, std::uint64_t> find_region(Job& job, const std::string& text) {
  constexpr std::size_t max_named = 20;
  const std::string stem = text.substr(0, text.rfind('#'));
  std::vector<Candidate> exact, numbered;
  std::set<std::string> names;
  for (const Process& process : job.processes) {
    for_each_region(process, [&](const Region& region) {
      if (names.size() < max_named) names.insert(printable(region.name));
      if (region.name != text && region.name != stem) return;
      (region.name == text ? exact : numbered)
          .push_back({process.delay_microseconds + region.from, process.delay_microseconds + region.to,
                      region.has_ended ? region.peak_bytes() : UINT64_MAX});
    });
  }
  std::vector<Candidate>& all = exact.empty() ? numbered : exact;
  if (all.empty()) {
    throw Failure(usage_status, "there is no region {}; the traces have {}", printable(text),
                  names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
  }
  std::ranges::stable_sort(all, {}, &Candidate::from);
  const auto highest = std::ranges::max_element(all, {}, &Candidate::weight);
  const std::uint64_t number = exact.empty() ? parse_number(after(text, stem.size() + 1)).value_or(0)
                                             : static_cast<std::uint64_t>(highest - all.begin()) + 1;
  if (number == 0 || number > all.size())
    throw Failure(usage_status, "there is no region {}; those named {} go from #1 to #{}", printable(text),
                  printable(stem), all.size());
  if (exact.size() > 1) {
    job.notes.push_back(fmt::format("{0} regions are named {1}. This is {1}#{2}, which {3}.", grouped(all.size()), text,
                                    number, highest->weight == UINT64_MAX ? "did not end" : "has the highest peak"));
  }
  return {all[number - 1].from, all[number - 1].to};
}

}  // namespace hf::cli
