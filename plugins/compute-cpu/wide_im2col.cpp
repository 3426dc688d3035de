// Wide convolutions in a build without oneDNN.
#include "compute-cpu/conv.hpp"

namespace fd::cpu {

const ConvAlgorithm& wide_convolution() { return kIm2colConvolution; }

std::string wide_convolution_library() { return "im2col in place of oneDNN"; }

}  // namespace fd::cpu
