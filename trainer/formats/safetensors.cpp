// A .safetensors file is a header's length in 8 bytes, the header as JSON, and the elements.
#include <nlohmann/json.hpp>

#include "formats/formats.hpp"

namespace fd::trainer {
namespace {

using nlohmann::json;

constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.

fd_dtype safetensors_type(const std::string& name) {
  for (fd_dtype dtype = FD_F32; dtype <= FD_BOOL; ++dtype) {
    if (lowered(name) == fd_dtype_name(dtype)) return dtype;
  }
  refuse("its elements, of type ", in_quotes(name), ", can't be read; convert them to F32");
}

Shape sizes_in(const json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) refuse("it is damaged: it has no list ", key);
  Shape sizes;
  for (const json& size : *list) {
    if (!size.is_number_unsigned() || size.get<uint64_t>() > INT64_MAX) {
      refuse("it is damaged: its ", key, " has something other than sizes");
    }
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

std::function<Array()> safetensors_entry(const json& entry, const Bytes& data) {
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) refuse("it is damaged: it has no dtype");
  const Shape offsets = sizes_in(entry, "data_offsets");
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    refuse("it is damaged: its data_offsets are ", shape_text(offsets));
  }
  return [name = type->get<std::string>(), shape = sizes_in(entry, "shape"),
          bytes = data.slice(offsets[0], offsets[1] - offsets[0])] {
    return make_array(safetensors_type(name), shape, bytes);
  };
}

}  // namespace

Archive parse_safetensors(const Bytes& file) {
  const uint64_t length = little_endian(file, 0, 8);
  if (length > kLongestHeader) {
    refuse("it is not a .safetensors file: its header would have ", length, " bytes");
  }
  const std::string_view text = file.slice(8, length).view;
  const json header = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) refuse("it is damaged: its header is not a JSON object");
  const Bytes data = file.slice(8 + length, file.view.size() - 8 - length);

  Archive archive;
  for (const auto& item : header.items()) {
    if (item.key() != "__metadata__") {
      archive.entries[item.key()] = within(cat("tensor ", in_quotes(item.key())),
                                           [&] { return safetensors_entry(item.value(), data); });
      continue;
    }
    for (const auto& note : item.value().items()) {
      if (note.value().is_string()) archive.metadata[note.key()] = note.value().get<std::string>();
    }
  }
  return archive;
}

std::string safetensors_header(std::span<const NamedShape> tensors,
                               const std::map<std::string, std::string>& metadata) {
  // Joined here, because a JSON object would sort "10.weight" before "2.weight".
  std::string text = cat("{\"__metadata__\":", json(metadata).dump());
  int64_t end = 0;
  for (const auto& [name, shape] : tensors) {
    const int64_t start = end;
    end += element_count(shape) * fd_dtype_size(FD_F32);
    const json entry = {{"dtype", "F32"}, {"shape", shape}, {"data_offsets", Shape{start, end}}};
    text += cat(",", json(name).dump(), ":", entry.dump());
  }
  text += "}";
  text.resize((text.size() + 7) / 8 * 8, ' ');  // Aligns the elements.
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof length) + text;
}

}  // namespace fd::trainer
