//! The `spmill` program.

fn main() -> std::process::ExitCode {
    spmill_cli::main(std::env::args_os()).into()
}
