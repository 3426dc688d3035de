// Gloo's TCP headers include a file of this name, which Gloo does not install. This one has just
// enough for them to compile. The plugin makes no object of these types, and reads only members
// that come before any of them.
#pragma once

#include <memory>

namespace gloo {

template <class T>
class NonOwningPtr;

template <class T>
struct ShareableNonOwningPtr {
  std::shared_ptr<T> opaque;
};

template <class T>
struct WeakNonOwningPtr {
  WeakNonOwningPtr();
  explicit WeakNonOwningPtr(const ShareableNonOwningPtr<T>&);
  std::weak_ptr<T> opaque;
};

}  // namespace gloo
