"""From a plan to libraries: jobs, what they read, and CMake and Ninja to run them."""
