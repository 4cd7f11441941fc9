// What this process has run and found. Each entry is a line of JSON, appended at once to a file
// that all the command's processes share, so that a crash loses nothing.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "base/finding.h"

namespace kbuild::gpu {

class Journal {
 public:
  void add(const Finding& finding);
  void add_launch(std::string_view symbol, std::string_view target, std::string_view library,
                  u64 warp_instructions);

  // The lines of the findings that have not been claimed.
  const std::string& findings() const { return findings_; }
  // The process answers for them itself: the report leaves them out, and they may be found anew.
  void claim_findings();
  // They stay in the report, but may be found anew.
  void forget_places() { places_.clear(); }

 private:
  void append(Pieces fields);

  std::string findings_;
  std::set<std::string> places_;
  std::string process_;
};

Journal& journal();

}  // namespace kbuild::gpu
