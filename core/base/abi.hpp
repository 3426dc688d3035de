// Structs that start with their size, as callers built against other versions pass them.
#pragma once

#include <algorithm>
#include <cstring>

#include "base/error.hpp"

namespace fd {

template <class Struct>
constexpr Struct sized() {
  Struct value{};
  value.struct_size = sizeof(Struct);
  return value;
}

// Refuses a size that no version of a struct has had.
void check_struct_size(size_t size, const char* name);

// Copies what both sides know of a struct. Fields that only the caller knows must be zero.
void read_resized(const void* given, size_t given_size, void* ours, size_t our_size,
                  const char* name);

// The caller's struct in this version's layout. NULL gives every default.
template <class Struct>
Struct read_struct(const Struct* given, const char* name) {
  if (given != nullptr && given->struct_size == sizeof(Struct)) return *given;
  auto value = sized<Struct>();
  if (given != nullptr) read_resized(given, given->struct_size, &value, sizeof value, name);
  return value;
}

// Fills the caller's struct, with zeros in the fields that this version lacks.
template <class Struct>
void write_struct(Struct value, Struct* out, const char* name) {
  const size_t size = not_null(out, name).struct_size;
  check_struct_size(size, name);
  value.struct_size = size;
  std::memset(static_cast<void*>(out), 0, size);
  std::memcpy(out, &value, std::min(size, sizeof value));
}

// A plugin's table in this version's layout: what it lacks is null, and what we lack is ignored.
template <class Table>
Table read_table(const Table& given) {
  Table table{};
  std::memcpy(&table, &given, std::min(given.struct_size, sizeof table));
  return table;
}

}  // namespace fd
