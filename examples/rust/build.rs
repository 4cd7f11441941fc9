//! Tells cargo where the unit and the CUDA runtime lie, for the link and for the run.

use std::{env, fs, path::PathBuf};

fn folder(variable: &str, meaning: &str) -> PathBuf {
    println!("cargo:rerun-if-env-changed={variable}");
    let path = env::var_os(variable).unwrap_or_else(|| panic!("set {variable} to {meaning}"));
    fs::canonicalize(&path).unwrap_or_else(|error| panic!("{variable} is {path:?}: {error}"))
}

fn main() {
    let bundle = folder("DEMO_BUNDLE", "the bundle of ../saxpy");
    let cuda = folder("CUDA_HOME", "a CUDA 13 toolkit, such as pip's nvidia/cu13");
    for libraries in [bundle, cuda.join("lib64"), cuda.join("lib")] {
        if libraries.is_dir() {
            let libraries = libraries.display();
            println!("cargo:rustc-link-search=native={libraries}");
            println!("cargo:rustc-link-arg=--for-linker=-rpath={libraries}");
        }
    }
}
