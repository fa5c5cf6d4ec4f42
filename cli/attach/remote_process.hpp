// The command's side of core/remote.hpp.
#pragma once

#include <optional>
#include <string>

#include "core/remote.hpp"
#include "os/file.hpp"

namespace hf::cli {

class RemoteProcess {
 public:
  // Throws a Failure that says why the process cannot be traced. It changes nothing in the process.
  explicit RemoteProcess(std::uint64_t pid);

  // The process answers at its next malloc. The folder is as it sees it.
  void ask(std::uint64_t request, const std::string& folder, const std::string& run);
  void ask_to_end() { send(0); }

  // Keeps the trace going. False once the process has ended, or has called exec.
  bool beat();

  // Throws a Failure if it has refused.
  bool has_answered() const;
  bool is_recording() const { return read(offsetof(RemoteControl, recording)) == request_; }
  std::uint64_t malloc_bytes() const { return read(offsetof(RemoteControl, malloc_bytes)).value_or(0); }

 private:
  void find_control();
  void refuse(std::uint64_t answer) const;
  void send(std::uint64_t request);
  std::optional<std::uint64_t> read(std::size_t offset) const;
  bool write(std::uint64_t address, const void* bytes, std::size_t size);
  bool write(std::uint64_t address, std::uint64_t word) { return write(address, &word, sizeof word); }

  std::uint64_t pid_;
  os::File memory_;  // It stays with the memory that it was opened on, whoever has the pid later.
  std::uint64_t control_ = 0, request_ = 0;
  std::string folder_;
};

}  // namespace hf::cli
