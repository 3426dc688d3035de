// The readers of bytes that nobody vouches for, behind one signature.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <string_view>

namespace fd::fuzz {

// Returns whether the input was accepted. Only a reader's own kind of refusal is caught.
using Reader = bool (*)(std::string_view input);

// The program's readers, by name. Those of the core and of the trainer are in separate programs.
const std::map<std::string, Reader>& readers();

inline void demand(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "a reader broke its promise: %s\n", promise);
  std::abort();
}

}  // namespace fd::fuzz
