//! Computes y = 2x + y on the GPU, with the unit of ../saxpy.

use std::ffi::{c_char, c_int, c_void, CStr};
use std::{mem, ptr};

// As the bundle's include/saxpy_calls.h has it.
#[link(name = "saxpy")]
extern "C" {
    fn demo_saxpy(n: c_int, a: f32, x: *const f32, y: *mut f32, stream: *mut c_void) -> c_int;
}

// By its full name, since pip's toolkit has no libcudart.so.
#[link(name = "libcudart.so.13", modifiers = "+verbatim")]
extern "C" {
    fn cudaMalloc(device: *mut *mut f32, bytes: usize) -> c_int;
    fn cudaMemcpy(to: *mut f32, from: *const f32, bytes: usize, kind: c_int) -> c_int;
    fn cudaFree(device: *mut f32) -> c_int;
    fn cudaGetErrorString(status: c_int) -> *const c_char;
}

const HOST_TO_DEVICE: c_int = 1;
const DEVICE_TO_HOST: c_int = 2;

fn check(status: c_int) -> Result<(), String> {
    if status == 0 {
        return Ok(());
    }
    let text = unsafe { CStr::from_ptr(cudaGetErrorString(status)) };
    Err(format!("CUDA: {}", text.to_string_lossy()))
}

/// Floats in the GPU's memory.
struct DeviceVec {
    data: *mut f32,
    len: usize,
}

impl DeviceVec {
    fn new(values: &[f32]) -> Result<Self, String> {
        let (mut data, bytes) = (ptr::null_mut(), mem::size_of_val(values));
        check(unsafe { cudaMalloc(&mut data, bytes) })?;
        let len = values.len();
        let owned = Self { data, len };
        check(unsafe { cudaMemcpy(data, values.as_ptr(), bytes, HOST_TO_DEVICE) })?;
        Ok(owned)
    }

    fn to_host(&self) -> Result<Vec<f32>, String> {
        let mut values = vec![0.0; self.len];
        let bytes = mem::size_of_val(&values[..]);
        check(unsafe { cudaMemcpy(values.as_mut_ptr(), self.data, bytes, DEVICE_TO_HOST) })?;
        Ok(values)
    }
}

impl Drop for DeviceVec {
    fn drop(&mut self) {
        unsafe { cudaFree(self.data) };
    }
}

fn saxpy(a: f32, x: &DeviceVec, y: &mut DeviceVec) -> Result<(), String> {
    assert_eq!(x.len, y.len);
    let n = c_int::try_from(x.len).map_err(|error| error.to_string())?;
    check(unsafe { demo_saxpy(n, a, x.data, y.data, ptr::null_mut()) })
}

fn main() -> Result<(), String> {
    const N: usize = 1000;
    let ramp: Vec<f32> = (0..N).map(|i| i as f32).collect();
    let (x, mut y) = (DeviceVec::new(&ramp)?, DeviceVec::new(&[1.0; N])?);

    saxpy(2.0, &x, &mut y)?;

    let y = y.to_host()?;
    let sum: f32 = y.iter().sum();
    println!("y = {}, {}, ..., {}; sum {sum}", y[0], y[1], y[N - 1]);
    Ok(())
}
