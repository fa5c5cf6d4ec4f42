#include "cli/report/exports.hpp"

namespace hf::cli {

void write_folded(const Job& job, Symbols& symbols, Figure figure, std::ostream& out) {
  std::map<std::string, double> lines;
  for (const Site& site : job.sites) {
    if (site.figures[figure] <= 0) continue;
    std::string line(traced_names[site.space]);
    const Frames frames = symbols.frames_of(site.stack);
    for (auto frame = frames.rbegin(); frame != frames.rend(); ++frame) {
      line += ';';
      // The format has no way to quote.
      for (const char letter : (*frame)->function)
        line += letter == ';' || static_cast<unsigned char>(letter) < ' ' ? '_' : letter;
    }
    lines[line] += site.figures[figure];
  }
  for (const auto& [line, value] : lines) out << line << ' ' << whole(value) << '\n';
}

}  // namespace hf::cli
