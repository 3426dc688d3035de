fd_want(SHM)
fd_add_plugin(comm shm plugin.cpp collective.cpp memory.cpp message.cpp segment.cpp trade.cpp)
