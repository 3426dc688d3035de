// model.safetensors: the weights, and in its metadata what it takes to build the model again.
#pragma once

#include "model/weights.hpp"
#include "run/task.hpp"

namespace fd::trainer {

inline constexpr std::string_view kModelFile = "model.safetensors";

// Makes the folder, and refuses it if the model can't be written there. Changes no file.
void prepare_out_folder(const std::string& folder);

// Collective. Returns the file's path.
std::string save_model(const std::string& folder, const Task& task, const Weights& weights);

// Refuses a model that was not trained on a word list.
Architecture word_model_of(const Archive& archive);

}  // namespace fd::trainer
