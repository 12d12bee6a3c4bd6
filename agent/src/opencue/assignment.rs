//! Telling a frame which CPUs and GPUs are its own.
