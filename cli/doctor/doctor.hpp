// hugefirst doctor
#pragma once

#include <string>
#include <string_view>

#include "core/size.hpp"

namespace hf::cli {

struct DoctorArguments {
  std::string program;  // Whose sections of the settings files apply.
  bool is_json = false, tests_gpu = false;
  std::size_t buffer_bytes = GiB;
};

int doctor(const DoctorArguments& arguments);

// The command runs itself with this one argument, under the library, to see what a large block really gets.
inline constexpr std::string_view trial_argument = "--trial-allocation";
int make_trial_allocation();

}  // namespace hf::cli
