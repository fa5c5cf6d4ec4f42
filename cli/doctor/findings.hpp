// What `hugefirst doctor` finds: figures for programs, and checks for people.
#pragma once

#include <dlfcn.h>

#include <nlohmann/json.hpp>
#include <string>

#include "cli/launch/settings.hpp"

namespace hf::cli {

// A note is of something that only some programs need.
enum class Health { ok, note, problem };

struct Findings {
  nlohmann::ordered_json document = {
      {"format", 1}, {"version", HUGEFIRST_VERSION}, {"checks", nlohmann::ordered_json::array()}};

  void add(std::string_view name, Health health, const std::string& finding, const std::string& fix = "") {
    constexpr std::array words = {"ok", "note", "problem"};
    document["checks"].push_back(
        {{"name", name},
         {"status", words[static_cast<std::size_t>(health)]},
         {"finding", finding},
         {"fix", health == Health::ok || fix.empty() ? nlohmann::ordered_json() : nlohmann::ordered_json(fix)}});
  }
};

void examine_settings(Findings& findings, const ProgramSettings& settings);
void examine_host(Findings& findings, std::size_t buffer_bytes);
void examine_shared_memory(Findings& findings);
void examine_gpus(Findings& findings, const Config& config);
// That and more. Returns whether all went well.
bool test_gpu(Findings& findings, const Config& config);
void examine_rdma(Findings& findings, std::size_t buffer_bytes);

// Drivers are opened by name, so that the command runs on machines that lack them. -1 if the function is missing.
template <class... Arguments>
int call_in(void* library, const char* name, Arguments... arguments) {
  const auto function = reinterpret_cast<int (*)(Arguments...)>(dlsym(library, name));
  return function != nullptr ? function(arguments...) : -1;
}

}  // namespace hf::cli
