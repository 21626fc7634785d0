//! A stand-in for k0s, for machines that cannot fetch the real one. It has k0s's command line and
//! files, is as strict about flags and tokens, and starts the real etcd and Kubernetes programs.
//! It shares no code with muster, so that the two cannot be wrong in the same way.

mod api;
mod backup;
mod config;
mod controller;
mod flags;
mod light;
mod pki;
mod supervisor;
mod token;
mod worker;

use std::io::{Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::process::Command;

use flags::Flags;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

pub const STATUS: &str = "/run/k0s/status.sock";

/// The lab appends the version to the program, on a line of its own.
pub fn version() -> String {
    let mut tail = Vec::new();
    let mut own = std::fs::File::open("/proc/self/exe").unwrap();
    own.seek(SeekFrom::End(-32))
        .and_then(|_| own.read_to_end(&mut tail))
        .unwrap();
    String::from_utf8_lossy(&tail)
        .lines()
        .last()
        .unwrap()
        .to_owned()
}

/// The minor and patch numbers.
pub fn release() -> (u32, u32) {
    let numbers: Vec<u32> = version()
        .split(['.', '+'])
        .skip(1)
        .take(2)
        .map(|number| number.parse().unwrap())
        .collect();
    (numbers[0], numbers[1])
}

pub fn hostname() -> String {
    gethostname::gethostname().to_string_lossy().into_owned()
}

pub fn exists(path: impl AsRef<std::path::Path>) -> bool {
    path.as_ref().exists()
}

pub fn write(path: &str, content: impl AsRef<[u8]>) -> Result {
    use std::os::unix::fs::OpenOptionsExt;
    std::fs::create_dir_all(std::path::Path::new(path).parent().ok_or("no directory")?)?;
    let mut file = std::fs::OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(0o600)
        .open(path)?;
    Ok(std::io::Write::write_all(&mut file, content.as_ref())?)
}

pub fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(path).map_err(|error| format!("open {path}: {error}").into())
}

/// Runs a program to its end. `line` is cut at spaces.
pub fn run(line: &str) -> Result<String> {
    run_words(&line.split_whitespace().collect::<Vec<_>>())
}

/// For arguments that may hold spaces.
pub fn run_words(words: &[&str]) -> Result<String> {
    let (program, arguments) = words.split_first().ok_or("no program")?;
    let output = Command::new(program).args(arguments).output()?;
    if !output.status.success() {
        let line = words.join(" ");
        return Err(format!("{line}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

/// Tries five times a second until `attempt` succeeds or `seconds` have passed.
pub fn retry<T>(seconds: u64, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let began = std::time::Instant::now();
    loop {
        match attempt() {
            Err(_) if began.elapsed().as_secs() < seconds => {
                std::thread::sleep(std::time::Duration::from_millis(200))
            }
            result => return result,
        }
    }
}

fn serve(controller: bool, arguments: &[&str]) -> Result {
    if arguments.contains(&"--help") {
        println!("{}", flags::help(controller));
        return Ok(());
    }
    let flags = Flags::for_service(controller, arguments)?;
    supervisor::stop_on_sigterm();
    if controller {
        controller::start(&flags)
    } else {
        worker::start(&flags, None)
    }
    .inspect_err(|_| supervisor::stop_all())?;
    // It says only that k0s runs.
    let _ = std::fs::remove_file(STATUS);
    let _status = std::os::unix::net::UnixListener::bind(STATUS)?;
    loop {
        std::thread::park();
    }
}

/// Two of k0s's probes, in its words.
fn sysinfo(worker: bool) -> Result {
    let resolves = read("/etc/hosts")?.contains("localhost");
    let is_too_old = worker && release() >= (35, 4) && !exists("/sys/fs/cgroup/cgroup.controllers");
    if resolves {
        println!("Name resolution: localhost: [127.0.0.1] (pass)");
    } else {
        println!("Name resolution: localhost: error: lookup localhost: no such host");
    }
    if is_too_old {
        println!("  Control Groups: version 1 (rejected: cgroup v1 is not supported)");
    }
    if resolves && !is_too_old {
        Ok(())
    } else {
        Err("sysinfo failed".into())
    }
}

fn dispatch(arguments: &[&str]) -> Result {
    match arguments {
        ["version"] => println!("{}", version()),
        [role @ ("controller" | "worker"), rest @ ..] => serve(*role == "controller", rest)?,
        ["config", "validate", rest @ ..] => drop(config::load(
            Flags::plain(rest, &["config", "feature-gates"])?
                .get("config")
                .ok_or("--config is required")?,
        )?),
        ["airgap", "list-images", "--config", "-"] => config::list_images()?,
        ["token", "create", rest @ ..] => {
            println!(
                "{}",
                token::create(&Flags::plain(rest, &["role", "expiry", "data-dir"])?)?
            )
        }
        ["token", "invalidate", id, rest @ ..] => {
            token::invalidate(id, &Flags::plain(rest, &["data-dir"])?)?
        }
        ["backup", rest @ ..] => backup::save(&Flags::plain(rest, &["data-dir", "save-path"])?)?,
        ["restore", rest @ .., archive] => {
            backup::restore(archive, &Flags::plain(rest, &["data-dir", "config-out"])?)?
        }
        ["kubectl", rest @ ..] => {
            return Err(Command::new("/opt/lab/bin/kubectl")
                .args(rest)
                .exec()
                .into());
        }
        ["ctr", rest @ ..] => {
            let own = ["-a", worker::SOCKET, "-n", "k8s.io"];
            return Err(Command::new("/opt/lab/bin/ctr")
                .args(own)
                .args(rest)
                .exec()
                .into());
        }
        ["sysinfo", rest @ ..] => {
            let flags = Flags::plain(rest, &["controller", "worker", "data-dir"])?;
            sysinfo(flags.is_on("worker"))?
        }
        ["light-kubelet", data_dir, node] => light::kubelet(data_dir, node)?,
        other => return Err(format!("unknown command {other:?} for \"k0s\"").into()),
    }
    Ok(())
}

fn main() {
    let mut arguments: Vec<String> = std::env::args().collect();
    if arguments.remove(0).ends_with("kubectl") {
        arguments.insert(0, "kubectl".to_owned());
    }
    if let Err(error) = dispatch(&arguments.iter().map(String::as_str).collect::<Vec<_>>()) {
        eprintln!("Error: {error}");
        std::process::exit(1);
    }
}
