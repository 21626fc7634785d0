//! Runs components as k0s does: a PID file each, a new start 5 s after an exit, and an orderly stop.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use crate::{exists, read, retry, run, write};

/// Dozens of Go programs share two cores, and have memory to spare.
const THRIFT: [(&str, &str); 2] = [("GOGC", "400"), ("GOMAXPROCS", "1")];

static NAMES: Mutex<Vec<&str>> = Mutex::new(Vec::new());
static STOPPING: AtomicBool = AtomicBool::new(false);

fn pid_file(name: &str) -> String {
    format!("/run/k0s/{name}.pid")
}

/// `defaults` is a line of `key=value` words, which `extra` overrides.
pub fn arguments(defaults: &str, extra: BTreeMap<String, String>) -> Vec<String> {
    let defaults = defaults
        .split_whitespace()
        .filter_map(|word| word.split_once('='))
        .map(|(key, value)| (key.to_owned(), value.to_owned()));
    defaults
        .chain(extra)
        .collect::<BTreeMap<_, _>>()
        .iter()
        .map(|(key, value)| format!("--{key}={value}"))
        .collect()
}

fn end(name: &str) {
    let Ok(pid) = read(&pid_file(name)) else {
        return;
    };
    let is_alive =
        || read(&format!("/proc/{}/stat", pid.trim())).is_ok_and(|stat| !stat.contains(") Z "));
    let is_gone = || {
        if is_alive() {
            Err("it runs".into())
        } else {
            Ok(())
        }
    };
    let _ = run(&format!("kill {pid}"));
    if retry(5, is_gone).is_err() {
        let _ = run(&format!("kill -KILL {pid}"));
    }
    let _ = std::fs::remove_file(pid_file(name));
}

pub fn supervise(name: &'static str, program: String, arguments: Vec<String>) {
    // One that outlived a k0s that was killed.
    if exists(pid_file(name)) {
        end(name);
    }
    NAMES.lock().unwrap().push(name);
    std::thread::spawn(move || {
        while !STOPPING.load(Ordering::SeqCst) {
            let mut child = Command::new(&program)
                .args(&arguments)
                .envs(THRIFT)
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap();
            write(&pid_file(name), format!("{}\n", child.id())).unwrap();
            let lines = BufReader::new(child.stderr.take().unwrap()).lines();
            std::thread::spawn(move || {
                lines.map_while(Result::ok).for_each(|line| {
                    eprintln!("level=info msg={line:?} component={name} stream=stderr")
                })
            });
            let status = child.wait().unwrap();
            let _ = std::fs::remove_file(pid_file(name));
            eprintln!(
                "level=warning msg=\"Failed to wait for process\" component={name} error=\"{status}\""
            );
            eprintln!("level=info msg=\"respawning in 5s\" component={name}");
            std::thread::sleep(Duration::from_secs(5));
        }
    });
}

pub fn stop_all() {
    STOPPING.store(true, Ordering::SeqCst);
    NAMES
        .lock()
        .unwrap()
        .iter()
        .rev()
        .for_each(|name| end(name));
    let _ = [crate::config::RUNTIME, "/run/k0s/status.sock"].map(std::fs::remove_file);
}

pub fn stop_on_sigterm() {
    use tokio::signal::unix::{SignalKind, signal};
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .unwrap();
    let mut terminate = runtime.block_on(async { signal(SignalKind::terminate()).unwrap() });
    std::thread::spawn(move || {
        runtime.block_on(terminate.recv());
        stop_all();
        std::process::exit(0);
    });
}
