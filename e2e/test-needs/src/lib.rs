//! Attributes for tests that need more than the repository holds. Put one above `#[test]`.
//!
//! A test cannot skip itself once it runs, so these decide when it is compiled. With `CI` set,
//! a test that lacks data or a download is not ignored, and fails.

use std::env;
use std::path::Path;

use proc_macro::TokenStream;

/// The test reads files in `$WEIR_TEST_DATA`.
#[proc_macro_attribute]
pub fn needs_data(_: TokenStream, test: TokenStream) -> TokenStream {
    ignore_without("WEIR_TEST_DATA", "set WEIR_TEST_DATA to the folder with corpus/", test)
}

/// The test needs a model or a library that `make test-rust` installs.
#[proc_macro_attribute]
pub fn needs_downloads(_: TokenStream, test: TokenStream) -> TokenStream {
    ignore_without("WEIR_CACHE", "needs a model or NVRTC: run `make test-rust`", test)
}

/// The test needs an NVIDIA card, and is ignored without one even in CI.
#[proc_macro_attribute]
pub fn needs_gpu(_: TokenStream, test: TokenStream) -> TokenStream {
    prepend(if has_gpu() { "" } else { "#[ignore = \"there is no GPU\"]" }, test)
}

/// The test is about a machine that has no NVIDIA driver.
#[proc_macro_attribute]
pub fn needs_no_gpu(_: TokenStream, test: TokenStream) -> TokenStream {
    prepend(if has_gpu() { "#[ignore = \"this machine has a GPU\"]" } else { "" }, test)
}

/// The second is WSL's.
fn has_gpu() -> bool {
    ["/dev/nvidiactl", "/usr/lib/wsl/lib/libcuda.so"].iter().any(|path| Path::new(path).exists())
}

fn ignore_without(variable: &str, remedy: &str, test: TokenStream) -> TokenStream {
    // `option_env!` makes cargo compile the test again when either variable changes.
    let mut code =
        format!("const _: [Option<&str>; 2] = [option_env!({variable:?}), option_env!(\"CI\")];");
    if [variable, "CI"].iter().all(|name| env::var_os(name).is_none()) {
        code += &format!("#[ignore = {remedy:?}]");
    }
    prepend(&code, test)
}

fn prepend(code: &str, test: TokenStream) -> TokenStream {
    let mut tokens: TokenStream = code.parse().expect("the code above is valid");
    tokens.extend(test);
    tokens
}
