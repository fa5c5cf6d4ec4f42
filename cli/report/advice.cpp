#include "cli/report/advice.hpp"

#include "cli/common/failure.hpp"
#include "core/policy.hpp"

namespace hf::cli {
namespace {

// Below these, following the advice would save too little to notice.
constexpr double min_misses = 16, min_advised_bytes = 64 * MiB;

Advice on_device_churn(double misses, const Evidence& evidence) {
  const std::string cache = fmt::format("HUGEFIRST_DEVICE_CACHE={}M", round_up(evidence.device_cache_bytes, MiB) / MiB);
  return {"device_churn",
          fmt::format("{} device allocations went to the driver after a block of their size had been freed. A larger "
                      "cache would serve them, unless the blocks are exported or the GPU is nearly full.",
                      grouped(whole(misses))),
          evidence.has_device_off ? "HUGEFIRST_DEVICE_POLICY=huge_first " + cache : cache, Space::device,
          Figure::avoidable_misses};
}

Advice on_normal_pages(double bytes, const Evidence& evidence) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 3> reasons = {{
      {"their policy does not ask for huge ones", "HUGEFIRST_HOST_POLICY=auto"},
      {"they are below the threshold", "HUGEFIRST_THRESHOLD=1M"},
      {"the kernel gave no huge ones. Turn transparent huge pages on, or reserve some with vm.nr_hugepages",
       "HUGEFIRST_PAGES=hugetlb,thp"},
  }};
  const auto main_cause =
      std::ranges::max_element(evidence.normal_page_bytes, {}, [](auto cause) { return cause.second; });
  const auto [reason, setting] = reasons[static_cast<std::size_t>(main_cause->first)];
  return {
      "normal_pages",
      fmt::format("This is for speed. {} of large blocks were on normal pages: {}.", bytes_text(whole(bytes)), reason),
      std::string(setting), Space::host, Figure::normal_page_bytes};
}

Advice on_pageable_copies(double bytes) {
  return {"pageable_copies",
          fmt::format("{} went to or from a GPU in pageable buffers that were each copied three times or more.",
                      bytes_text(whole(bytes))),
          "HUGEFIRST_SETTLE=pin", Space::host, Figure::recopied_bytes};
}

Remedy remedy_for_block(const OutOfMemory& shortage) {
  using trace::Limit;
  const auto [limit, limit_bytes, used_bytes] = shortage.refusal;
  const trace::Attributes& attributes = shortage.request.attributes;
  const std::uint64_t size = round_up(std::min(shortage.request.size(), max_block_bytes), huge_page_bytes);
  if (limit == Limit::none) {
    if (attributes.space != HUGEFIRST_DEVICE && Policy{attributes.policy}.page_rule() == PageRule::huge_only)
      return {"", "Its policy takes only huge pages, and the kernel may have had none.", "HUGEFIRST_POLICY=auto"};
    return {"",
            fmt::format("No limit that the trace knows of refused it, so the {} or a hook did.",
                        attributes.space == HUGEFIRST_HOST ? "kernel" : "driver"),
            ""};
  }
  constexpr std::array<std::string_view, static_cast<std::size_t>(Limit::count)> names = {"",
                                                                                          "HUGEFIRST_HOST_LIMIT",
                                                                                          "HUGEFIRST_DEVICE_LIMIT",
                                                                                          "HUGEFIRST_DEVICE_RESERVE",
                                                                                          "HUGEFIRST_PIN_LIMIT",
                                                                                          "ulimit -v",
                                                                                          "ulimit -d",
                                                                                          ""};
  const std::string_view name = names.at(static_cast<std::size_t>(limit));
  const bool is_reserve = limit == Limit::device_reserve;
  const std::string cause = fmt::format("{} is {}, and {} was {}.", name, bytes_text(limit_bytes),
                                        bytes_text(used_bytes), is_reserve ? "free" : "in use");
  if (is_reserve) return {name, cause, used_bytes < size ? "" : fmt::format("{}={}M", name, (used_bytes - size) / MiB)};
  // An eighth more than this request needed.
  const std::uint64_t needed = std::max(std::min(used_bytes, max_block_bytes) + size, limit_bytes);
  const std::uint64_t mebibytes = round_up(needed + needed / 8, 16 * MiB) / MiB;
  return {name, cause,
          name.starts_with("ulimit") ? fmt::format("{} {}", name, mebibytes * 1024)
                                     : fmt::format("{}={}M", name, mebibytes)};
}

Remedy remedy_for_tensor(const OutOfMemory& shortage) {
  const std::uint64_t idle = whole(GpuMoment{0, 0, shortage.holders}.bytes_of(Holder::pool));
  const std::uint64_t size = shortage.request.size(), free = shortage.gpu.used_bytes, total = shortage.gpu.limit_bytes;
  Remedy remedy = shortage.refusal.limit != trace::Limit::none ? remedy_for_block(shortage) : Remedy{};
  const std::uint64_t others = saturating_minus(total, free + whole(shortage.held_bytes));
  remedy.cause += fmt::format(
      "{}The GPU had {} free of {}{}, and PyTorch's idle reserve was {}. ", remedy.cause.empty() ? "" : " ",
      bytes_text(free), bytes_text(total),
      others < MiB ? "" : fmt::format(", with {} taken by contexts and other processes", bytes_text(others)),
      bytes_text(idle));
  // It asks the driver for at least this much, for any tensor above 1 MiB.
  constexpr std::uint64_t segment_bytes = 20 * MiB;
  if (free >= std::max(round_up(size, huge_page_bytes), segment_bytes) && remedy.limit.empty()) {
    remedy.cause += "So PyTorch refused it by a limit of its own, such as set_per_process_memory_fraction.";
  } else if (size <= idle + free) {
    remedy.is_fragmentation = true;
    remedy.cause += "Fragmentation was the cause: that is enough, but not in one piece.";
    remedy.setting = "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True";
  } else {
    remedy.cause += "That is too little even in one piece, so fragmentation was not the cause.";
  }
  return remedy;
}

}  // namespace

Remedy remedy_for(const OutOfMemory& shortage) {
  return shortage.request.attributes.call == trace::tensor_call ? remedy_for_tensor(shortage)
                                                                : remedy_for_block(shortage);
}

std::vector<Advice> advise(const Job& job) {
  Evidence all;
  for (const Process& process : job.processes) {
    const Evidence& own = process.analysis.evidence;
    all.device_cache_bytes = std::max(all.device_cache_bytes, own.device_cache_bytes);
    all.has_device_off = all.has_device_off || own.has_device_off;
    for (const auto& [cause, bytes] : own.normal_page_bytes) all.normal_page_bytes[cause] += bytes;
  }
  const double misses = job.totals[Space::device][Figure::avoidable_misses];
  const Figures& host = job.totals[Space::host];
  std::vector<Advice> advice;
  if (misses >= min_misses) advice.push_back(on_device_churn(misses, all));
  if (host[Figure::normal_page_bytes] >= min_advised_bytes)
    advice.push_back(on_normal_pages(host[Figure::normal_page_bytes], all));
  if (host[Figure::recopied_bytes] >= min_advised_bytes)
    advice.push_back(on_pageable_copies(host[Figure::recopied_bytes]));
  return advice;
}

}  // namespace hf::cli
