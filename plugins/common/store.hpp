// Strings in and out of the store that a comm plugin is given.
#pragma once

#include <flexdist/group.h>

#include <string>
#include <string_view>

#include "common/plugin.hpp"

namespace fd::plugin {

inline void store_set(const fd_store& store, const std::string& key, std::string_view value) {
  check(store.set(store.user, key.c_str(), value.data(), value.size()));
}

inline std::string store_get(const fd_store& store, const std::string& key, double timeout_s) {
  std::string value;
  for (;;) {
    size_t size = 0;
    check(store.get(store.user, key.c_str(), timeout_s, value.data(), value.size(), &size));
    const bool fitted = size <= value.size();
    value.resize(size);
    if (fitted) return value;
  }
}

}  // namespace fd::plugin
