// Reading files whole, and replacing them atomically.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace fd::trainer {

// Bytes, with a share of what holds them. Without an owner they are borrowed.
struct Bytes {
  std::string_view view;
  std::shared_ptr<const void> owner;

  // Refuses a range that is not all there.
  [[nodiscard]] Bytes slice(uint64_t offset, uint64_t size) const;
};

// New bytes, which `fill(char*)` writes. Pages that it never reaches cost no memory.
template <class Fill>
Bytes make_bytes(size_t size, const Fill& fill) {
  std::shared_ptr<char[]> memory(new char[size]);
  fill(memory.get());
  return {{memory.get(), size}, memory};
}

// Maps the file, so that the ranks of a host share its pages.
Bytes map_file(const std::string& path);

bool is_folder(const std::string& path);
bool is_same_file(const std::string& one, const std::string& other);
std::vector<std::string> folder_entries(const std::string& path);
void make_folders(const std::string& path);
std::string path_in(const std::string& folder, std::string_view name);

// Whether `name` is that of an unfinished AtomicFile for `file`.
bool is_draft_of(std::string_view name, std::string_view file);

// A file that takes its name at commit, whole and synced. Until then an older one is left alone.
class AtomicFile {
 public:
  explicit AtomicFile(std::string path);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  void write(std::string_view bytes);
  void commit();

 private:
  [[noreturn]] void fail(int error) const;

  std::string path_;
  std::string draft_;
  int file_ = -1;
};

}  // namespace fd::trainer
