/* What a test can see and set in the stand-in CUDA runtime. stand_in.py mirrors these structs. */
#ifndef KBUILD_TESTS_STAND_IN_H
#define KBUILD_TESTS_STAND_IN_H

#include <stddef.h>

#define MAX_GPUS 8

typedef struct {
  unsigned x, y, z;
} Dim3;

typedef struct {
  int major, minor, multiprocessors, shared_per_block, shared_per_multiprocessor;
} Gpu;

typedef struct Kernel {
  const char* name;
  void** module; /* points to the address of the fatbin container that holds its code */
  int registers; /* 0 until the `describe` hook has set this and the next */
  int static_shared;
  int dynamic_shared_limit[MAX_GPUS]; /* 0 until cudaFuncSetAttribute */
  const void* host_function;
  struct Kernel* next;
} Kernel;

typedef struct {
  Kernel* kernel;
  Dim3 grid, block;
  size_t dynamic_shared;
  void* stream;
  void** arguments;
  int device;
} Launch;

/* One call that is to fail: of this function (and attribute, unless 0), after `skip` good ones. */
typedef struct {
  char function[64];
  int attribute, skip, error;
} Failure;

/* Any may be null, as all are under a C program. Those that return int return a cudaError_t. */
typedef struct {
  void (*describe)(Kernel*);
  int (*launch)(const Launch*);
  void* (*allocate)(size_t);
  void (*release)(void*);
  void (*begin_capture)(void* stream);
  size_t (*end_capture)(void);
  void (*replay)(size_t graph);
} Hooks;

typedef struct {
  int gpu_count; /* 0 imitates a machine with no driver */
  Gpu gpus[MAX_GPUS];
  Failure failure;
  Hooks hooks;
  long launch_count;
  int contexts; /* a bit for each GPU whose context has been created */
  int retained; /* references to contexts that were taken from the driver and not given back */
} StandIn;

#endif
