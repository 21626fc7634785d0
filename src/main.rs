//! muster builds and maintains k0s clusters over SSH. `docs/architecture.md` is the map of this code.

mod cli;
mod config;
mod digest;
mod host;
mod k0s;
mod kube;
mod observe;
mod phase;
mod plan;
mod prompt;
mod render;
mod report;
mod rollout;
mod secret;
mod systemd;
mod text;

#[cfg(test)]
#[path = "../tests/sim/mod.rs"]
mod sim;
#[cfg(test)]
mod testing;

fn main() -> std::process::ExitCode {
    cli::main()
}
