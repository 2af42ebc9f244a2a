//! With the feature `tch`, links tests and examples to libtorch, and passes the linker's argument on to dependents.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if let Ok(argument) = std::env::var("DEP_BATCHFIT_TCH_LINK_ARG") {
        println!("cargo::rustc-link-arg={argument}");
        println!("cargo::metadata=link_arg={argument}");
    }
}
