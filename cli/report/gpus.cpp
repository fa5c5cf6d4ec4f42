#include "cli/report/gpus.hpp"

#include "cli/common/failure.hpp"

namespace hf::cli {
namespace {

Json moment_to_json(const GpuMoment& moment, const Process& process, Symbols& symbols, Extent extent) {
  std::vector<Site> lines = moment.sites;
  std::erase_if(lines, [](const Site& site) { return site.holder == Holder::pool; });
  return {{"seconds", seconds(process.delay_microseconds + moment.microseconds)},
          {"parts",
           {{"tensors", whole(moment.bytes_of(Holder::tensors))},
            {"idle_reserve", whole(moment.bytes_of(Holder::pool))},
            {"other", whole(moment.bytes_of(Holder::blocks))},
            {"cache", whole(moment.cached_bytes)}}},
          {"holders", SiteList(lines, Space::device, symbols, extent).top(Figure::peak_bytes)}};
}

std::string_view framework_of(std::string_view path) {
  constexpr std::array<std::pair<std::string_view, std::string_view>, 10> marks = {{{"/libc10_cuda", "PyTorch"},
                                                                                    {"/jaxlib/", "JAX"},
                                                                                    {"/jax_plugins/", "JAX"},
                                                                                    {"/cupy/", "CuPy"},
                                                                                    {"tensorflow", "TensorFlow"},
                                                                                    {"/librmm", "RMM"},
                                                                                    {"/rmm/", "RMM"},
                                                                                    {"onnxruntime", "ONNX Runtime"},
                                                                                    {"/paddle/", "Paddle"},
                                                                                    {"/libmxnet", "MXNet"}}};
  const auto* const found =
      std::ranges::find_if(marks, [&](const auto& mark) { return path.find(mark.first) != std::string_view::npos; });
  return found != marks.end() ? found->second : "";
}

}  // namespace

Json gpus_to_json(const Job& job, Symbols& symbols, Extent extent) {
  std::map<int, std::size_t> highest;
  for (std::size_t i = 0; i < job.processes.size(); ++i) {
    for (const auto& [device, peak] : job.processes[i].analysis.gpus) {
      std::size_t& best = highest.try_emplace(device, i).first->second;
      if (peak.bytes > job.processes[best].analysis.gpus.at(device).bytes) best = i;
    }
  }
  Json list = Json::array();
  for (const auto& [device, i] : highest) {
    const Process& process = job.processes[i];
    const GpuPeak& peak = process.analysis.gpus.at(device);
    Json& json = list.emplace_back(Json{{"device", device}, {"peak_bytes", whole(peak.bytes)}, {"peak_process", i}});
    json.update(moment_to_json(peak.at_peak, process, symbols, extent));
    json["tensor_peak_bytes"] = whole(peak.tensor_bytes);
    if (peak.tensor_bytes != 0) json["at_tensor_peak"] = moment_to_json(peak.at_tensor_peak, process, symbols, extent);
  }
  return list;
}

std::optional<std::string> note_on_segments(const Job& job, const Symbols& symbols) {
  std::set<std::string_view> frameworks;
  const CallTree& tree = symbols.tree();
  for (const Process& process : job.processes) {
    for (const auto& [device, peak] : process.analysis.gpus) {
      for (const Site& site : peak.at_peak.sites) {
        if (site.holder != Holder::blocks || site.is_stream_ordered) continue;
        for (StackId stack = site.stack; stack != CallTree::root; stack = tree[stack].caller) {
          const Binary* const binary = tree.binary(tree[stack].frame.module);
          if (binary != nullptr && !binary->python_function) frameworks.insert(framework_of(binary->path));
        }
      }
    }
  }
  frameworks.erase("");
  if (frameworks.empty()) return std::nullopt;
  return fmt::format(
      "The GPU memory of {} is shown as the segments of its pool, and not as tensors. Each is given to the line that "
      "first "
      "needed it, which may have let it go since.",
      fmt::join(frameworks, " and "));
}

}  // namespace hf::cli
