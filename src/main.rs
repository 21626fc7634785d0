//! The `muster` program. `lib.rs` is the map of its code.

fn main() -> std::process::ExitCode {
    muster::main()
}
