//! The program `unspool-unwinder`.

fn main() -> std::process::ExitCode {
    unspool_unwinder::main()
}
