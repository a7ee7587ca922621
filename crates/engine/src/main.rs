//! The program `unspool-unwinder`.

fn main() -> std::process::ExitCode {
    unspool_engine::main()
}
