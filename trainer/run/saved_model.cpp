#include "run/saved_model.hpp"

#include "data/words.hpp"

namespace fd::trainer {
namespace {

constexpr const char* kLayersKey = "flexdist.layers";
constexpr const char* kInputKey = "flexdist.input";
constexpr const char* kDataKey = "flexdist.data";

}  // namespace

void prepare_out_folder(const std::string& folder) {
  within("--out", [&] {
    make_folders(folder);
    AtomicFile(path_in(folder, kModelFile)).write("a trial, which is never committed");
  });
}

std::string save_model(const std::string& folder, const Task& task, const Weights& weights) {
  std::string path = path_in(folder, kModelFile);
  weights.save(path, {{"format", "pt"},
                      {kLayersKey, task.model.text()},
                      {kInputKey, shape_text(task.model.signature.input)},
                      {kDataKey, task.data.words > 0 ? "words" : "arrays"}});
  return path;
}

Architecture word_model_of(const Archive& archive) {
  const auto layers = archive.metadata.find(kLayersKey);
  const auto data = archive.metadata.find(kDataKey);
  if (layers == archive.metadata.end() || data == archive.metadata.end()) {
    refuse("it doesn't list its layers, as the files from flexdist train do");
  }
  if (data->second != "words") {
    refuse("it was not trained on a word list, so it can't make words; try --preset names");
  }
  Architecture model(parse_layers(layers->second), {kContext});
  check_fits_words(model.signature);
  // The layers could ask for any amount of memory, but the tensors are bounded by the file.
  for (const PlannedLayer& layer : model.layers) {
    for (const auto& [name, shape] : layer.parameters) {
      if (archive.get(name).shape != shape) refuse("tensor '", name, "' doesn't fit its layer");
    }
  }
  return model;
}

}  // namespace fd::trainer
