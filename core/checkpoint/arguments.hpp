// Checks that the exported functions of this layer share.
#pragma once

#include "base/abi.hpp"

namespace fd::checkpoint {

inline std::string text_argument(const char* text, const char* name) {
  return &not_null(text, name);
}

template <class List>
const auto& item_at(const List& list, int64_t index, const char* noun) {
  require(index >= 0 && index < std::ssize(list), "there is no ", noun, " ", index, "; there are ",
          list.size());
  return list[index];
}

}  // namespace fd::checkpoint
