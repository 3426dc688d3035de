#pragma once

#include "layout/layout.hpp"

namespace fd::trainer {

// All of a layout but the batch's rows. Refuses what can't be done, with nearby values that can.
Layout arrange(const Architecture& model, const LayoutSettings& settings, int ranks);

}  // namespace fd::trainer
