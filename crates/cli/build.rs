//! With the feature `tch`, lets the binary find libtorch by itself, and keep CUDA.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Ok(argument) = std::env::var("DEP_BATCHFIT_LINK_ARG") {
        println!("cargo::rustc-link-arg={argument}");
    }
}
