//! Chooses the twin in `sys`. A build for an unsupported system stops here with one message, where the
//! compiler would give hundreds.

use std::env;

fn main() {
    println!("cargo::rerun-if-env-changed=SPMILL_SYS");
    println!("cargo::rustc-check-cfg=cfg(portable)");
    let is_forced = env::var_os("SPMILL_SYS").is_some_and(|twin| twin == "portable");
    match &*env::var("CARGO_CFG_TARGET_OS").unwrap_or_default() {
        "linux" if !is_forced => {}
        "linux" | "macos" => println!("cargo::rustc-cfg=portable"),
        other => println!(
            "cargo::error=spmill runs on Linux and macOS, and not on {other}. On Windows, build and run \
             it inside WSL 2, where it can use the GPU too."
        ),
    }
}
