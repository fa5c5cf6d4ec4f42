#include <infiniband/verbs.h>

#include <filesystem>

#include "cli/common/failure.hpp"
#include "cli/doctor/findings.hpp"
#include "cli/launch/preload.hpp"

namespace hf::cli {
namespace {

#define HF_VERB(name) reinterpret_cast<decltype(&::name)>(dlsym(verbs, #name))

void examine_card(Findings& findings, void* verbs, ibv_device* card, std::size_t buffer_bytes) {
  const std::string name = card->name;
  ibv_context* const context = HF_VERB(ibv_open_device)(card);
  ibv_device_attr limits{};
  const int error = context == nullptr ? errno : HF_VERB(ibv_query_device)(context, &limits);
  if (context != nullptr) HF_VERB(ibv_close_device)(context);
  if (error != 0) {
    return findings.add("RDMA", Health::problem, fmt::format("{} cannot be asked: {}", name, std::strerror(error)),
                        "sudo chmod a+rw " + shell_word(fmt::format("/dev/infiniband/{}", card->dev_name)));
  }
  const bool takes_huge_pages = (limits.page_size_cap & huge_page_bytes) != 0;
  findings.document["rdma"]["cards"].push_back({{"name", name},
                                                {"max_regions", limits.max_mr},
                                                {"max_region_bytes", limits.max_mr_size},
                                                {"takes_huge_pages", takes_huge_pages}});
  findings.add(
      "RDMA", limits.max_mr_size >= buffer_bytes && takes_huge_pages ? Health::ok : Health::note,
      fmt::format("{}: {} regions, each of {}; {} 2 MiB pages", name,
                  grouped(static_cast<std::uint64_t>(limits.max_mr)),
                  limits.max_mr_size >= max_block_bytes ? "any size" : "up to " + bytes_text(limits.max_mr_size),
                  takes_huge_pages ? "takes" : "does not take"));
}

}  // namespace

void examine_rdma(Findings& findings, std::size_t buffer_bytes) {
  const std::size_t normal = round_up(buffer_bytes, page_bytes) / page_bytes,
                    huge = round_up(buffer_bytes, huge_page_bytes) / huge_page_bytes;
  findings.document["rdma"] = {{"cards", nlohmann::ordered_json::array()},
                               {"buffer_bytes", buffer_bytes},
                               {"entries_on_normal_pages", normal},
                               {"entries_on_huge_pages", huge}};
  void* const verbs = dlopen("libibverbs.so.1", RTLD_LAZY);
  int count = 0;
  ibv_device** const cards = verbs != nullptr ? HF_VERB(ibv_get_device_list)(&count) : nullptr;
  for (int i = 0; cards != nullptr && i < count; ++i) examine_card(findings, verbs, cards[i], buffer_bytes);
  if (cards != nullptr) HF_VERB(ibv_free_device_list)(cards);
  if (count == 0) {
    std::error_code error;
    const bool has_card = !std::filesystem::is_empty("/sys/class/infiniband", error) && !error;
    findings.add("RDMA", Health::note, has_card ? "the kernel has a card that libibverbs does not show" : "no card",
                 has_card ? "sudo apt install libibverbs1 ibverbs-providers" : "");
  }
  findings.add("translations", Health::ok,
               fmt::format("a buffer of {} needs {} entries on normal pages, and {} on huge ones",
                           bytes_text(buffer_bytes), grouped(normal), grouped(huge)));
}

}  // namespace hf::cli
