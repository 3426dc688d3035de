// What the launcher's environment variables say about this process.
#pragma once

#include <string>

namespace fd {

struct Launch {
  std::string launcher = "none";  // For messages: "torchrun", "mpirun", "srun", "RANK"...
  int rank = 0;
  int size = 1;
};

// Throws FD_ERR_CONFIG, naming the variable, if they make no sense.
Launch detect_launch();

}  // namespace fd
