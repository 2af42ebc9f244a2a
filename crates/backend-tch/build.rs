//! Compiles the C++ files against the libtorch that torch-sys found, and says how a program must link to it.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // docs.rs has no libtorch.
    #[cfg(feature = "libtorch")]
    if std::env::var_os("DOCS_RS").is_none() {
        libtorch::build();
    }
}

#[cfg(feature = "libtorch")]
mod libtorch {
    use std::env;
    use std::path::{Path, PathBuf};
    use std::process::Command;

    pub(crate) fn build() {
        let Some(libraries) = library_folder() else {
            return println!(
                "cargo::error=cannot find libtorch; set LIBTORCH to its folder, or LIBTORCH_USE_PYTORCH=1"
            );
        };
        compile(&header_folder(&libraries));
        if let Some(argument) = link_argument(&libraries) {
            println!("cargo::rustc-link-arg={argument}");
            // Cargo applies the line above to this package alone, so dependents get it to repeat.
            println!("cargo::metadata=link_arg={argument}");
        }
    }

    fn variable(name: &str) -> Option<String> {
        println!("cargo::rerun-if-env-changed={name}");
        env::var(name).ok()
    }

    /// torch-sys names the folder everywhere but on Windows.
    fn library_folder() -> Option<PathBuf> {
        if let Some(folder) = variable("DEP_TCH_LIBTORCH_LIB") {
            return Some(folder.into());
        }
        let root = if variable("LIBTORCH_USE_PYTORCH").is_some() {
            let asked = Command::new("python").args(["-c", "import torch; print(torch.__path__[0])"]).output().ok()?;
            String::from_utf8(asked.stdout).ok()?.lines().last()?.trim().to_owned()
        } else {
            variable("LIBTORCH_LIB").or_else(|| variable("LIBTORCH"))?
        };
        Some(Path::new(&root).join("lib"))
    }

    fn header_folder(libraries: &Path) -> PathBuf {
        match variable("LIBTORCH_INCLUDE").or_else(|| variable("LIBTORCH")) {
            Some(root) if variable("LIBTORCH_USE_PYTORCH").is_none() => Path::new(&root).join("include"),
            _ => libraries.with_file_name("include"),
        }
    }

    fn compile(headers: &Path) {
        println!("cargo::rerun-if-changed=native");
        cc::Build::new()
            .cpp(true)
            .std("c++20")
            .warnings(false)
            .flag_if_supported("/EHsc")
            .include(headers)
            .include(headers.join("torch/csrc/api/include"))
            .define("_GLIBCXX_USE_CXX11_ABI", variable("LIBTORCH_CXX11_ABI").as_deref().unwrap_or("1"))
            .define("GLOG_USE_GLOG_EXPORT", None)
            .files(["native/memory.cpp", "native/script.cpp"])
            .compile("batchfit_tch");
    }

    /// Records where libtorch is, and keeps its CUDA half: no symbol refers to that, so a linker would drop it.
    fn link_argument(libraries: &Path) -> Option<String> {
        let folder = libraries.display();
        match env::var("CARGO_CFG_TARGET_OS").ok()?.as_str() {
            "linux" => Some(format!("-Wl,-rpath,{folder},--push-state,--no-as-needed,-ltorch,--pop-state")),
            "macos" => Some(format!("-Wl,-rpath,{folder}")),
            _ => libraries.join("torch_cuda.lib").exists().then(|| "/INCLUDE:?warp_size@cuda@at@@YAHXZ".to_owned()),
        }
    }
}
