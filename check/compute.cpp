#include "check/compute.hpp"

#include "check/compute_trial.hpp"

namespace flexdist::kit {

void check_compute(fd_device* device, Report& report) {
  compute::Rig rig(device, report);
  compute::check_streams(rig);
  compute::check_elementwise(rig);
  compute::check_layers(rig);
  compute::check_images(rig);
  compute::check_updates(rig);
}

}  // namespace flexdist::kit
